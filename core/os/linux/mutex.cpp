#include <linux/futex.h>

#include <ctime>

#include "os/linux/syscall.h"
#include "os/platform.h"

namespace secheap::os {

void Mutex::wait() {
  // Most holders leave within microseconds, which is less than sleeping costs.
  for (int spin = 0; spin < 1500; ++spin) {
    arch::relax();
    if (state_.load(std::memory_order_relaxed) == kOpen && try_lock()) return;
  }
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen) {
    constexpr timespec kInCaseTheWakeFails{0, 50'000'000};
    system_call(SYS_futex, &state_, FUTEX_WAIT_PRIVATE, kAwaited, &kInCaseTheWakeFails);
  }
}

void Mutex::wake() { system_call(SYS_futex, &state_, FUTEX_WAKE_PRIVATE, 1); }

}  // namespace secheap::os
