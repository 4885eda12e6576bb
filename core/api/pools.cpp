// The C interface for a program's own pools.
#include "api/runtime.h"
#include "api/stand_ins.h"
#include "heap/front/heap.h"
#include "os/metadata.h"
#include "report/report.h"
#include "secheap/secheap.h"

struct secheap_pool {  // NOLINT(readability-identifier-naming)
  secheap::StandIns blocks;
};

namespace {

namespace heap = secheap::heap;

constexpr secheap::Owner kPoolOwner = 0;

void* give_back(const secheap::StandIns::Entry& entry) {
  if (entry.slot != nullptr) std::memcpy(entry.slot, entry.block, heap::size_of(entry.block));
  heap::deallocate(entry.block, kPoolOwner);
  return entry.slot;
}

}  // namespace

secheap_pool* secheap_pool_create() {
  return secheap::runtime::is_started() ? secheap::os::create<secheap_pool>() : nullptr;
}

void* secheap_pool_wrap(secheap_pool* pool, void* slot, size_t size, size_t alignment) {
  if (!pool->blocks.make_room()) return nullptr;
  void* block = secheap_aligned_alloc(alignment == 0 ? 1 : alignment, size);
  if (block == nullptr) return nullptr;
  if (slot != nullptr) std::memcpy(block, slot, size);
  pool->blocks.add({block, slot});
  return block;
}

void* secheap_pool_unwrap(secheap_pool* pool, void* block) {
  if (block == nullptr) return nullptr;
  if (const auto entry = pool->blocks.take(block); entry.block != nullptr) return give_back(entry);
  const secheap::Block found = heap::find(block);
  if (found.is_live_at(block)) {
    secheap::report({secheap::Kind::kWrongHeap, secheap::Noticed::kAtFree, block, block, found.size,
                     found.stacks, "it does not belong to this pool"});
  } else {
    heap::deallocate(block, kPoolOwner);  // It names the misuse.
  }
  return nullptr;
}

void secheap_pool_reset(secheap_pool* pool) {
  pool->blocks.drain(
      [](const secheap::StandIns::Entry& entry) { heap::deallocate(entry.block, kPoolOwner); });
}

void secheap_pool_destroy(secheap_pool* pool) {
  if (pool == nullptr) return;
  secheap_pool_reset(pool);
  secheap::os::destroy(pool);
}
