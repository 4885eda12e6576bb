// A heap's arenas. Each costs megabytes of candidates, so one is made only when threads get in each other's
// way in those that there are.
#pragma once

#include "heap/cache/arena.h"

namespace secheap::heap {

inline constexpr size_t kMostArenas = kIs64Bit ? 32 : 4;
// The indexes beyond those are for partitions.
inline constexpr size_t kArenaIndexes = UINT8_MAX + 1;

size_t arena_limit();

class Arenas {
 public:
  constexpr explicit Arenas(BagPool& pool) : pool_(pool) {}

  // Null when memory has run out.
  Arena* open(size_t index) { return open(index, pool_); }
  Arena* open(size_t index, BagPool& pool);
  // Each in turn, starting with the second.
  size_t next_index();

  // These hand each slot to the arena of its bag.
  void hold(std::span<SlotRef> freed, Random& random);
  void put_unused(std::span<SlotRef> unused);

  // Calls visit(arena, index), for those that are not stuck.
  template <class Visit>
  void for_each(Visit visit) {
    for (size_t index = 0, limit = end_.load(std::memory_order_acquire); index < limit; ++index) {
      Arena* arena = arenas_[index].load(std::memory_order_acquire);
      if (arena != nullptr && !arena->is_stuck()) visit(*arena, index);
    }
  }

  // With many more threads than processors, most are idle, and each should hold less.
  void count_threads(ptrdiff_t change) {
    threads_.fetch_add(static_cast<size_t>(change), std::memory_order_relaxed);
  }
  [[nodiscard]] bool is_crowded() const;

  void at_fork(os::ForkStep step);

 private:
  template <class Give>
  void distribute(std::span<SlotRef> slots, Give give);

  BagPool& pool_;
  os::RankedMutex<os::Rank::kArenas> mutex_;  // For making one.
  std::atomic<size_t> turns_{0};
  std::atomic<size_t> threads_{0};
  std::atomic<size_t> end_{0};
  std::atomic<Arena*> arenas_[kArenaIndexes]{};
};

}  // namespace secheap::heap
