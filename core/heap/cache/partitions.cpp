#include "heap/cache/partitions.h"

namespace secheap::heap {

bool Partitions::add() {
  const size_t at = count_;
  void* memory = at == kMostPartitions ? nullptr : os::allocate_metadata(sizeof(Partition));
  if (memory == nullptr) return false;
  auto* partition = new (memory) Partition(regions_, static_cast<uint8_t>(kMostArenas + at));
  partition->bags.keep_chunks();
  partition->spans.keep_chunks();
  all_[at] = partition;
  count_ = at + 1;
  return true;
}

Partition* Partitions::open(uintptr_t key) {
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

void Partitions::close(uintptr_t key) {
  CacheLease(threads_)->flush();
  const os::Lock lock(mutex_);
  for (std::atomic<uintptr_t>& other : std::span(keys_, count_)) {
    if (other == key) other = 0;
  }
  empty_closed();
}

// Other threads and the sweep may still hold freed blocks, so it can take several tries.
void Partitions::empty_closed() {
  for (size_t at = 0; at < count_; ++at) {
    Partition& partition = *all_[at];
    if (keys_[at] != 0 || !partition.has_memory) continue;
    const os::Lock lock(partition.mutex);
    const PartitionCall call(partition);
    partition.cache->empty();
    threads_.arenas.open(partition.index)->drain();
    partition.spans.drain();
    const bool has_bags = !partition.bags.release_chunks();
    partition.has_memory = !partition.spans.release_chunks() || has_bags;
  }
}

void Partitions::at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
  for_each([step](Partition& partition) { os::hold_across_fork(partition.mutex, step); });
  if (step != os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
}

}  // namespace secheap::heap
