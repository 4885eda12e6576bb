#include "os/signal_block.h"

#include <csignal>

#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "os/platform.h"

namespace secheap::os {

// With more threads than one, a handler may not fork.
SignalBlock::SignalBlock() {
  constexpr uint64_t kBlocked =
      ~(uint64_t{1} << (SIGSEGV - 1) | uint64_t{1} << (SIGSYS - 1) | uint64_t{1} << (SIGTRAP - 1));
  is_blocking_ = is_only_thread() &&
                 system_call(SYS_rt_sigprocmask, SIG_BLOCK, &kBlocked, &previous_, sizeof previous_) == 0;
}

SignalBlock::~SignalBlock() {
  if (is_blocking_) restore_signal_mask(previous_);
}

}  // namespace secheap::os
