#pragma once

#include "os/platform.h"

namespace secheap::os {

// Every part that has a lock or a generator takes these three steps around a fork.
enum class ForkStep : uint8_t { kBefore, kInParent, kInChild };

// A process with one thread may fork in a signal handler, which may have interrupted the holder of a lock.
// Both sides then finish that call, so no lock is taken, and no step may disturb a call that is under way.
inline constinit std::atomic<bool> fork_takes_locks{true};

// Holds the lock across the fork, so that the child inherits whole data.
inline void hold_across_fork(Mutex& mutex, ForkStep step) {
  if (!fork_takes_locks) return;
  if (step == ForkStep::kBefore) {
    mutex.lock();
  } else {
    mutex.unlock();
  }
}

}  // namespace secheap::os
