// Holds the other threads of the process still: for a sweep, and around a fork that has to copy shared
// memory. One thread uses this at a time.
#pragma once

#include <atomic>
#include <cstddef>

namespace secheap::os {

// glibc keeps this signal for running setuid in every thread, and lets no program block or handle it.
#ifndef SECHEAP_THREAD_SANITIZER
inline constexpr int kPauseSignal = 33;
#else
inline constexpr int kPauseSignal = 40;  // ThreadSanitizer cannot handle glibc's.
// ThreadSanitizer does not see that the kernel orders a thread's end before a pause that no longer finds the
// thread. So the test's threads count their ends here, and a pause reads the count.
inline constinit std::atomic<size_t> ended_threads{0};
#endif

// A handled signal ends sleep, poll and their kin with EINTR, whatever SA_RESTART says, and cuts a long write
// short. This is the result of a system call that the pause alone may have ended, for the preload library to
// take it up again.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local volatile long result_at_pause = 0;

// False when memory has run out.
bool prepare_pauses();

// Each thread stands in the signal's handler, with its registers on its stack. Zero, or the error that has
// kept one from it: ETIMEDOUT if it did not answer.
long pause_every_thread(size_t& count);

// A thread that sleeps with the signal blocked passes for paused.
// False if a thread may still be running.
bool pause_other_threads();
// From now on the caller runs libc's fork, which may wait for a lock that a paused thread holds. If the
// caller stops making progress, the threads go on.
void limit_pause();
// False if they went on before this.
bool resume_other_threads();

}  // namespace secheap::os
