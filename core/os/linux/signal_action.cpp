#include "os/linux/signal_action.h"

SECHEAP_DEFINE_SIGNAL_RETURN(secheap_return_from_signal);

namespace secheap::os {

SignalAction SignalAction::of(Handler handler) {
  constexpr unsigned long kHasRestorer = 0x04000000;
  return {handler, SA_SIGINFO | SA_RESTART | SA_ONSTACK | kHasRestorer, secheap_return_from_signal,
          ~signal_bit(SIGSYS)};
}

}  // namespace secheap::os
