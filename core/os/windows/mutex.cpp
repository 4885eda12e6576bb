#include "os/platform.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

void Mutex::wait() {
  constexpr int kSpins = 100;
  for (int spin = 0; spin < kSpins; ++spin) {
    YieldProcessor();
    if (state_.load(std::memory_order_relaxed) == kOpen && try_lock()) return;
  }
  const uint32_t awaited = kAwaited;
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen && RtlDllShutdownInProgress() == 0) {
    RtlWaitOnAddress(&state_, &awaited, sizeof awaited, nullptr);
  }
}

// A killed thread may also hold the lock of the system's own list of waiters.
void Mutex::wake() {
  if (RtlDllShutdownInProgress() == 0) RtlWakeAddressSingle(&state_);
}

}  // namespace secheap::os
