#include "os/platform.h"
#include "os/windows/backoff.h"
#include "os/windows/ntdll.h"

namespace secheap::os {

void Mutex::wait() {
  for (Backoff backoff; is_held() || !try_lock(); backoff.pause()) {
    if (RtlDllShutdownInProgress() != 0) return held_locks::raise();
  }
}

// Waiters poll, and never mark a lock as awaited.
void Mutex::wake() {}

void held_locks::stop_if_wanted() {
  if (count.get() != 0) return;
  for (Backoff backoff; wanted.load() == NtCurrentTeb() && RtlDllShutdownInProgress() == 0;) backoff.pause();
}

}  // namespace secheap::os
