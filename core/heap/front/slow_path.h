// Allocating, freeing and resizing any block, under any options. Misuse is reported here.
#pragma once

#include "heap/front/parts.h"

namespace secheap::heap {

// One call. The caller has entered the cache.
class SlowPath {
 public:
  SlowPath(Heap& heap, ThreadCache& cache) : heap_(heap), cache_(cache) {}
  SlowPath(Heap& heap, Partition& partition)
      : heap_(heap), cache_(*partition.cache), partition_(&partition) {}
  ~SlowPath() {
    cache_.current_block = nullptr;
    heap_.sweeper.settle(cache_);
    heap_.reclaimer.settle(cache_);
  }
  SlowPath(const SlowPath&) = delete;
  SlowPath& operator=(const SlowPath&) = delete;

  // See heap/front/heap.h.
  char* allocate(const Request& request);
  void deallocate(void* block, Owner owner);
  void* reallocate(void* block, size_t size, Owner owner);
  bool resize_in_place(void* block, size_t size, Owner owner);

 private:
  struct CheckedBlock;

  char* try_to_allocate(Request request);
  char* place(Request& request);
  char* allocate_slot(size_t size_class, const Request& request);
  CheckedBlock check_block(void* pointer, Owner owner, Noticed noticed);
  void retire(const CheckedBlock& checked);
  void retire_slot(const Bag& bag, const Block& block, Deallocation deallocation);
  bool resize(const CheckedBlock& checked, size_t size, bool must_stay);
  bool resize_in_region(Region& region, const Block& block, size_t size, bool must_stay);

  [[nodiscard]] SpanHeap& spans_of(Partition* partition) const {
    return partition != nullptr ? partition->spans : heap_.spans;
  }

  Heap& heap_;
  ThreadCache& cache_;
  Partition* partition_ = nullptr;  // That of new blocks.
};

// The room to spare for a block that has to move because it grows. One that grows by small steps would
// otherwise be copied again and again.
size_t headroom_for(size_t old_size, size_t size);

}  // namespace secheap::heap
