#pragma once

#include <cstddef>
#include <cstdint>

#include "arch/compiler.h"
#include "os/windows/thread_slot.h"

namespace secheap::os {

inline constexpr bool kIsWindows = true;
// Windows has no limit on mappings, but Wine has that of its host.
inline constexpr size_t kMappingBudget = 16000;

inline constinit ThreadSlot thread_state_slot;

SECHEAP_INLINE void* thread_state() { return reinterpret_cast<void*>(thread_state_slot.get()); }

inline bool set_thread_state(void* state) {
  return thread_state_slot.set(reinterpret_cast<uintptr_t>(state));
}

constexpr uint32_t* held_ranks() { return nullptr; }

// Another process may start a thread here at any moment.
constexpr bool is_only_thread() { return false; }

}  // namespace secheap::os
