// A partition has bags and spans that no other block ever gets, for a program that keeps kinds of object
// apart. All threads allocate from its one cache, behind a lock. Its blocks are freed like any others.
#pragma once

#include "heap/cache/threads.h"
#include "heap/spans/span_heap.h"

namespace secheap::heap {

inline constexpr size_t kMostPartitions = kArenaIndexes - kMostArenas;

struct Partition {
  Partition(Regions& regions, uint8_t arena_index) : bags(regions), spans(regions), index(arena_index) {}

  os::RankedMutex<os::Rank::kPartition> mutex;
  BagPool bags;
  SpanHeap spans;
  ThreadCache* cache = nullptr;
  uint8_t index;  // Its arena's.
  bool has_memory = false;
};

class Partitions {
 public:
  constexpr Partitions(Regions& regions, Threads& threads) : regions_(regions), threads_(threads) {}

  // `key` is the program's name for it, and not zero. Null if there is no room for another.
  Partition* open(uintptr_t key);
  // For a partition without live blocks. Its addresses go back to the system once all its blocks are
  // released.
  void close(uintptr_t key);

  // These take no lock. Null if there is none.
  [[nodiscard]] SECHEAP_INLINE Partition* find(uintptr_t key) const {
    for (size_t at = 0, count = count_.load(std::memory_order_acquire); at < count; ++at) {
      if (keys_[at].load(std::memory_order_acquire) == key) return all_[at];
    }
    return nullptr;
  }
  [[nodiscard]] SECHEAP_INLINE Partition* of(const Region& region) const {
    const size_t index = region.is_bag() ? static_cast<const Bag&>(region).arena : region.partition;
    return index < kMostArenas ? nullptr : all_[index - kMostArenas];
  }

  [[nodiscard]] bool exist() const { return count_.load(std::memory_order_relaxed) != 0; }

  // The closed ones too.
  template <class Visit>
  void for_each(Visit visit) const {
    for (Partition* partition : std::span(all_, count_.load(std::memory_order_acquire))) visit(*partition);
  }

  void at_fork(os::ForkStep step);

 private:
  bool add();
  void empty_closed();

  Regions& regions_;
  Threads& threads_;
  os::RankedMutex<os::Rank::kPartitions> mutex_;
  std::atomic<size_t> count_{0};
  std::atomic<uintptr_t> keys_[kMostPartitions]{};  // Zero for a closed one.
  Partition* all_[kMostPartitions]{};
};

// The use of a partition's cache for one slow call. The caller holds its lock.
class [[nodiscard]] PartitionCall {
 public:
  explicit PartitionCall(const Partition& partition) : cache_(*partition.cache) {
    cache_.enter();
    if (cache_.is_stale()) cache_.refresh();
  }
  ~PartitionCall() { cache_.leave(); }
  PartitionCall(const PartitionCall&) = delete;
  PartitionCall& operator=(const PartitionCall&) = delete;

 private:
  ThreadCache& cache_;
};

}  // namespace secheap::heap
