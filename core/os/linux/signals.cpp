#include "os/linux/signals.h"

#include "os/platform.h"
#include "os/system.h"

SECHEAP_DEFINE_SIGNAL_RETURN(secheap_return_from_signal);

namespace secheap::os {

SignalAction SignalAction::of(Handler handler) {
  constexpr unsigned long kHasRestorer = 0x04000000;
  return {handler, SA_SIGINFO | SA_RESTART | SA_ONSTACK | kHasRestorer, secheap_return_from_signal,
          ~signal_bit(SIGSYS)};
}

// With more threads than one, a handler may not fork.
SignalBlock::SignalBlock() {
  constexpr uint64_t kBlocked = ~(signal_bit(SIGSEGV) | signal_bit(SIGSYS) | signal_bit(SIGTRAP));
  is_blocking_ = is_only_thread() &&
                 system_call(SYS_rt_sigprocmask, SIG_BLOCK, &kBlocked, &previous_, sizeof previous_) == 0;
}

SignalBlock::~SignalBlock() {
  if (is_blocking_) restore_signal_mask(previous_);
}

}  // namespace secheap::os
