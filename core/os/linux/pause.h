// Holds the other threads of the process still around a fork, so that shared memory can be copied as it is at
// the moment of the fork. One thread uses this at a time.
#pragma once

namespace secheap::os {

// A handled signal ends sleep, poll and their kin with EINTR, whatever SA_RESTART says. This is set in a
// thread whose call the pause alone has ended so, and preload/waits.cpp then takes the wait up again.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local volatile bool pause_ended_wait = false;

// False if a thread may still be running.
bool pause_other_threads();
// From now on the caller runs libc's fork, which may wait for a lock that a paused thread holds. If the
// caller stops making progress, the threads go on.
void limit_pause();
// False if they went on before this.
bool resume_other_threads();

}  // namespace secheap::os
