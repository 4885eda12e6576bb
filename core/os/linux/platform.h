#pragma once

#include <sys/single_threaded.h>

#include <cstddef>
#include <cstdint>

#include "arch/compiler.h"

namespace secheap::os {

inline constexpr bool kIsWindows = false;
// Two mappings each, which leaves half of the default vm.max_map_count to the program.
inline constexpr size_t kMappingBudget = 16000;

// The initial-exec model needs no call and never allocates.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local void* thread_state_slot = nullptr;

SECHEAP_INLINE void* thread_state() { return thread_state_slot; }

inline bool set_thread_state(void* state) {
  thread_state_slot = state;
  return true;
}

inline uint32_t* held_ranks() {
  [[gnu::tls_model("initial-exec")]] static constinit thread_local uint32_t ranks = 0;
  return &ranks;
}

SECHEAP_INLINE bool is_only_thread() { return __libc_single_threaded != 0; }

// Only Windows lets one thread suspend another.
namespace held_locks {
inline void raise() {}
inline void lower() {}
}  // namespace held_locks

}  // namespace secheap::os
