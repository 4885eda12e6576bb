#include "heap/front/partitioned.h"

#include "heap/front/fast_path.h"
#include "heap/front/heap.h"
#include "heap/front/slow_path.h"

namespace secheap::heap {
namespace {

void* decline(size_t /*size*/, Owner /*owner*/) { return nullptr; }

}  // namespace

void expect_partitions() {
  process_heap.bags.keep_chunks();
  process_heap.spans.keep_chunks();
}

void* allocate_in(Partition& partition, const Request& request) {
  const os::Lock lock(partition.mutex);
  if (request.alignment <= kMinAlignment) [[likely]] {
    void* block = request.zeroed ? allocate_or<decline, true>(request.size, request.owner, partition.cache)
                                 : allocate_or<decline>(request.size, request.owner, partition.cache);
    if (block != nullptr) [[likely]]
      return block;
  }
  const PartitionCall call(partition);
  return SlowPath(process_heap, partition).allocate(request);
}

void* reallocate_in(Partition& partition, void* block, size_t size, Owner owner) {
  const os::Lock lock(partition.mutex);
  const PartitionCall call(partition);
  return SlowPath(process_heap, partition).reallocate(block, size, owner);
}

}  // namespace secheap::heap
