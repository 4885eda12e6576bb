#include "os/linux/signal_action.h"

#include <ucontext.h>

#include "base/bits.h"
#include "os/careful_copy.h"

// Debuggers and unwinders know a signal's frame by these two instructions.
extern "C" [[gnu::visibility("hidden")]] void secheap_return_from_signal();
asm(".pushsection .text; nop; .hidden secheap_return_from_signal; .type secheap_return_from_signal, "
    "@function;"
    "secheap_return_from_signal: movq $15, %rax; syscall; .popsection");

namespace secheap::os {

SignalAction SignalAction::of(Handler handler) {
  constexpr unsigned long kHasRestorer = 0x04000000;
  return {handler, SA_SIGINFO | SA_RESTART | SA_ONSTACK | kHasRestorer, secheap_return_from_signal,
          ~signal_bit(SIGSYS)};
}

bool end_careful_copy(const siginfo_t& info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto pointer_in = [registers](int name) {
    return pointer_to(static_cast<uintptr_t>(registers[name]));
  };
  if (info.si_code <= 0 || !end_careful_copy(info.si_addr, pointer_in(REG_RSI), pointer_in(REG_RDI)))
    return false;
  registers[REG_RCX] = 0;
  return true;
}

}  // namespace secheap::os
