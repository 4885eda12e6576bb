#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/compiler.h"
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

// Another process may start a thread here at any moment.
constexpr bool is_only_thread() { return false; }

// Every thread is told of its end, whatever it did before.
inline bool freeing_thread_may_be_ending() { return false; }

// Once the process is ending, lock() takes over a held lock: Windows has killed its holder.
class Mutex {
 public:
  bool try_lock() {
    uint32_t expected = kOpen;
    return state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire);
  }

  void lock() {
    if (!try_lock()) wait();
  }

  void unlock() {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) wake();
  }

 private:
  static constexpr uint32_t kOpen = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kAwaited = 2;

  void wait();
  void wake();

  std::atomic<uint32_t> state_{kOpen};
};

}  // namespace secheap::os
