#include "arch/cpu.h"
#include "os/platform.h"
#include "os/windows/backoff.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

// The system links a waiter's stack into a list that the whole process shares, so a waiter counts as a
// holder: it must not be suspended or terminated there. Its waits are short, and it may be stopped between
// two. The lock is marked as awaited by then, so the other waiters miss no wake.
void Mutex::wait() {
  constexpr int kSpins = 100;
  for (int spin = 0; spin < kSpins; ++spin) {
    if (!is_held() && try_lock()) return;
    arch::relax();
  }
  constexpr LARGE_INTEGER kTwentyMilliseconds = {.QuadPart = -200000};
  held_locks::raise();
  while (state_.exchange(kAwaited, std::memory_order_acquire) != kOpen && RtlDllShutdownInProgress() == 0) {
    held_locks::lower();
    held_locks::raise();
    RtlWaitOnAddress(&state_, &kAwaited, sizeof kAwaited, &kTwentyMilliseconds);
  }
}

// At exit the waiters have been killed.
void Mutex::wake() {
  if (RtlDllShutdownInProgress() == 0) RtlWakeAddressSingle(&state_);
}

void held_locks::stop_if_wanted() {
  if (count.get() != 0) return;
  for (Backoff backoff; wanted.load() == NtCurrentTeb() && RtlDllShutdownInProgress() == 0;) backoff.pause();
}

}  // namespace secheap::os
