// Limits on addresses, data and locked memory. What the heap holds idle goes back when the program needs it.
// The secure heap takes megabytes more than glibc's, so where a limit leaves little room, it makes way for
// `compat`. Blocks that it has served stay where they are.
#pragma once

#include <atomic>
#include <string_view>

#include "heap/front/heap.h"
#include "preload/mode.h"

namespace secheap::preload {

inline constexpr std::string_view kLacksRoom =
    "a limit on addresses, data or locked memory leaves too little room for SecHeap's heap";

// The secure heap serves new blocks until it has mapped this much.
inline constinit std::atomic<size_t> heap_budget{SIZE_MAX};

// Sets the budget by the room that the limits leave. False if that is too little to begin with.
bool set_heap_budget();

// Reads the limits anew. If they have changed, it gives addresses back, sets the budget, and returns true.
bool heed_limits();
// False if nothing could be done.
bool release_addresses();

// False if glibc's heap cannot take over.
bool step_down();

// For a new block. Beyond the budget, this steps down.
SECHEAP_INLINE bool uses_secure_heap() {
  const size_t budget = heap_budget.load(std::memory_order_relaxed);
  return mode() == Mode::kSecure && (budget == SIZE_MAX || heap::mapped_bytes() < budget || !step_down());
}

}  // namespace secheap::preload
