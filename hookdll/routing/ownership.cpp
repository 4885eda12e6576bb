#include "routing/ownership.h"

#include "routing/header.h"
#include "routing/known_blocks.h"

namespace secheap::hook {
namespace {

// Granules in which a heap's blocks have lately passed, which saves two system calls for their neighbours. A
// stale entry can only let a block pass.
constinit std::atomic<uintptr_t> passed[1024] = {};

// The heap whose first or later segment is the block's reservation.
HANDLE owner_of_reservation(const void* block) {
  MEMORY_BASIC_INFORMATION region;
  HeapHeader header;
  if (VirtualQuery(block, &region, sizeof region) == 0 || !os::read_safely(region.AllocationBase, header) ||
      header.signature != HeapHeader::kNtHeap) {
    return nullptr;
  }
  if (find_heap_quickly(region.AllocationBase) != nullptr) return region.AllocationBase;
  return find_heap_quickly(header.heap) != nullptr ? header.heap : nullptr;
}

}  // namespace

HANDLE other_owner(const Heap& heap, const void* block) {
  if (const uint32_t serial = known_blocks.serial_of(block); serial != 0 && serial != heap.serial) {
    if (HANDLE owner = heap_with_serial(serial)) return owner;
  }
  // Another kind of heap, such as the verifier's, may keep its blocks in an ordinary one.
  if (static_cast<const HeapHeader*>(heap.native_handle())->signature != HeapHeader::kNtHeap) return nullptr;
  const uintptr_t granule = address_of(block) / os::kGranule;
  const uintptr_t key = granule * os::kGranule + heap.serial % os::kGranule;
  std::atomic<uintptr_t>& entry = passed[granule % std::size(passed)];
  if (entry.load(std::memory_order_relaxed) == key) return nullptr;

  const os::KeepLastError keep;
  HANDLE owner = owner_of_reservation(block);
  if (owner != nullptr && owner != heap.native_handle()) return owner;
  entry.store(key, std::memory_order_relaxed);
  return nullptr;
}

}  // namespace secheap::hook
