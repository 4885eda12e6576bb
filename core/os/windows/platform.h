#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "arch/compiler.h"
#include "arch/cpu.h"

namespace secheap::os {

using arch::read_teb, arch::write_teb;

// One word for each thread, zero at first, that works under the loader lock and before a thread's implicit
// TLS exists. It is a slot of the TEB if the process has one left, since the slots beyond those come from the
// heap. Otherwise it is an entry in a table of threads.
class ThreadSlot {
 public:
  void start();

  [[nodiscard]] SECHEAP_INLINE uintptr_t get() const {
    if (offset_ != 0) [[likely]] {
      return read_teb(offset_);
    }
    return get_from_table();
  }

  // False if the table is full.
  SECHEAP_INLINE bool set(uintptr_t word) {
    if (offset_ == 0) [[unlikely]] {
      return set_in_table(word);
    }
    write_teb(offset_, word);
    return true;
  }

  // Where the word lies in the TEB, for callers that count instructions. Zero if it lies in the table.
  [[nodiscard]] size_t offset() const { return offset_; }

  // The word of another thread, which may end at any moment.
  [[nodiscard]] uintptr_t peek(const void* teb) const;

  // A new thread can have both the TEB and the id of an ended one. These two calls, at a thread's end and
  // start, keep it from inheriting that thread's entry in the table.
  void retire();
  void renew();

 private:
  struct Entry;

  [[nodiscard]] Entry* find(uintptr_t teb, bool claim) const;
  [[nodiscard]] Entry* own_entry() const;
  [[nodiscard]] uintptr_t get_from_table() const;
  bool set_in_table(uintptr_t word);

  size_t offset_ = 0;
  Entry* table_ = nullptr;
};

// How many locks each thread holds or is trying to take, so that no thread need be left suspended with one.
namespace held_locks {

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

}  // namespace held_locks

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
