// How many locks each thread holds or is trying to take, so that no thread need be left suspended with one.
#pragma once

#include <atomic>

#include "os/windows/thread_slot.h"

namespace secheap::os::held_locks {

inline constinit ThreadSlot count;

// The TEB of a thread that is about to be suspended. It stops once it holds no lock, until this changes.
// Otherwise a thread that goes from lock to lock might never be caught between two.
inline constinit std::atomic<const void*> wanted{nullptr};

void stop_if_wanted();

SECHEAP_INLINE void raise() {
  count.set(count.get() + 1);
  arch::compiler_fence();
}

SECHEAP_INLINE void lower() {
  arch::compiler_fence();
  count.set(count.get() - 1);
  if (wanted.load(std::memory_order_relaxed) != nullptr) [[unlikely]]
    stop_if_wanted();
}

}  // namespace secheap::os::held_locks
