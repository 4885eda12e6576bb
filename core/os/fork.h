#pragma once

#include "os/platform.h"

namespace secheap::os {

// Every part that has a lock or a generator takes these three steps around a fork.
enum class ForkStep : uint8_t { kBefore, kInParent, kInChild };

// Holds the lock across the fork, so that the child inherits whole data.
inline void hold_across_fork(Mutex& mutex, ForkStep step) {
  if (step == ForkStep::kBefore) {
    mutex.lock();
  } else {
    mutex.unlock();
  }
}

}  // namespace secheap::os
