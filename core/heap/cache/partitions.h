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
  uint8_t index;  // Of the partition's arena.
  bool has_memory = false;
};

class Partitions {
 public:
  constexpr Partitions(BagPool& bags, SpanHeap& spans, Threads& threads)
      : bags_(bags), spans_(spans), threads_(threads) {}

  // `key` is the program's name for it, and not zero. Null if there is no room for another.
  Partition* open(uintptr_t key) {
    const os::Lock lock(mutex_);
    if (Partition* partition = find(key)) return partition;
    empty_closed();
    size_t at = 0;
    while (at < count_ && all_[at]->has_memory) ++at;
    if (at == count_ && !add()) return nullptr;
    Partition& partition = *all_[at];
    if (threads_.arenas.open(partition.index, partition.bags) == nullptr) return nullptr;
    if (partition.cache == nullptr) partition.cache = threads_.create_cache();
    if (partition.cache == nullptr) return nullptr;
    partition.cache->confine_to(partition.index);
    partition.has_memory = true;
    keys_[at] = key;
    return &partition;
  }

  // For a partition without live blocks. Its addresses go back to the system once all its blocks are
  // released.
  void close(uintptr_t key) {
    CacheLease(threads_)->flush();
    const os::Lock lock(mutex_);
    for (std::atomic<uintptr_t>& other : std::span(keys_, count_)) {
      if (other == key) other = 0;
    }
    empty_closed();
  }

  // Neither look-up takes a lock. Null if there is no such partition.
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

  // Calls visit(bags, spans) for the heap's own, and for each partition's.
  template <class Visit>
  void for_each_pool(Visit visit) const {
    visit(bags_, spans_);
    for_each([&](Partition& partition) { visit(partition.bags, partition.spans); });
  }

  void at_fork(os::ForkStep step) {
    if (step == os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
    for_each([step](Partition& partition) { os::hold_across_fork(partition.mutex, step); });
    if (step != os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
  }

 private:
  bool add() {
    const size_t at = count_;
    void* memory = at == kMostPartitions ? nullptr : os::allocate_metadata(sizeof(Partition));
    if (memory == nullptr) return false;
    auto* partition = new (memory) Partition(bags_.regions(), static_cast<uint8_t>(kMostArenas + at));
    partition->bags.keep_chunks();
    partition->spans.keep_chunks();
    all_[at] = partition;
    count_ = at + 1;
    return true;
  }

  // Other threads and the sweep may still hold freed blocks, so it can take several tries.
  void empty_closed() {
    for (size_t at = 0; at < count_; ++at) {
      Partition& partition = *all_[at];
      if (keys_[at] != 0 || !partition.has_memory) continue;
      const os::Lock lock(partition.mutex);
      const CacheUse use(*partition.cache);
      partition.cache->empty();
      threads_.arenas.open(partition.index)->drain();
      partition.spans.drain();
      const bool has_bags = !partition.bags.release_chunks();
      partition.has_memory = !partition.spans.release_chunks() || has_bags;
    }
  }

  BagPool& bags_;  // With spans_, for the blocks outside all partitions.
  SpanHeap& spans_;
  Threads& threads_;
  os::RankedMutex<os::Rank::kPartitions> mutex_;
  std::atomic<size_t> count_{0};
  std::atomic<uintptr_t> keys_[kMostPartitions]{};  // Zero for a closed one.
  Partition* all_[kMostPartitions]{};
};

}  // namespace secheap::heap
