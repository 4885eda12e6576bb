#pragma once

#include <atomic>
#include <cstdint>

#ifdef _WIN32
#include "os/windows/held_locks.h"
#endif

namespace secheap::os {

#ifndef _WIN32
// Only Windows lets one thread suspend another.
namespace held_locks {
inline void raise() {}
inline void lower() {}
}  // namespace held_locks
#endif

// Constant-initialised, and not recursive. Each platform's mutex.cpp has the waiting. On Windows, once the
// process is ending, lock() takes over a held lock: its holder has been killed.
class Mutex {
 public:
  bool try_lock() {
    uint32_t expected = kOpen;
    held_locks::raise();
    if (state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) return true;
    held_locks::lower();
    return false;
  }

  [[nodiscard]] bool is_held() const { return state_.load(std::memory_order_relaxed) != kOpen; }

  void lock() {
    if (!try_lock()) wait();
  }

  void unlock() {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) wake();
    held_locks::lower();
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
