// The C interface: see secheap/secheap.h.
#include <span>
#include <utility>

#include "api/runtime.h"
#include "base/bits.h"
#include "heap/front/heap.h"
#include "os/metadata.h"
#include "report/report.h"
#include "report/status.h"
#include "secheap/secheap.h"

namespace secheap {

// Maps each block to the slot of a program's pool that it replaces: a hash table with linear probing, kept
// with the heap's other records.
class PoolSlots {
 public:
  struct Entry {
    void* block;
    void* slot;
  };

  // False when memory has run out.
  [[nodiscard]] bool make_room() {
    if (2 * count_ < entries_.size()) return true;
    const size_t capacity = larger<size_t>(2 * entries_.size(), 64);
    auto* memory = static_cast<Entry*>(os::allocate_metadata(capacity * sizeof(Entry)));
    if (memory == nullptr) return false;
    PoolSlots old = std::exchange(*this, {});
    entries_ = {memory, capacity};
    old.drain([this](const Entry& entry) { add(entry); });
    return true;
  }

  // There must be room.
  void add(Entry entry) {
    entries_[index_of(entry.block)] = entry;
    ++count_;
  }

  // The result's block is null if there was no such entry.
  Entry take(const void* block) {
    if (count_ == 0) return {};
    size_t at = index_of(block);
    const Entry taken = std::exchange(entries_[at], {});
    if (taken.block == nullptr) return taken;
    --count_;
    // Later entries may have been pushed past the one that is gone.
    while (entries_[at = next(at)].block != nullptr) {
      const Entry moved = std::exchange(entries_[at], {});
      entries_[index_of(moved.block)] = moved;
    }
    return taken;
  }

  template <class Visit>
  void drain(Visit visit) {
    for (const Entry& entry : entries_) {
      if (entry.block != nullptr) visit(entry);
    }
    if (!entries_.empty()) os::free_metadata(entries_.data(), entries_.size_bytes());
    *this = {};
  }

 private:
  [[nodiscard]] size_t next(size_t at) const { return (at + 1) & (entries_.size() - 1); }

  [[nodiscard]] size_t index_of(const void* block) const {
    size_t at = next(static_cast<size_t>(uint64_t{address_of(block)} * 0x9E3779B97F4A7C15 >> 32));
    while (entries_[at].block != nullptr && entries_[at].block != block) at = next(at);
    return at;
  }

  std::span<Entry> entries_;
  size_t count_ = 0;
};

}  // namespace secheap

struct secheap_pool {  // NOLINT(readability-identifier-naming)
  secheap::PoolSlots blocks;
};

namespace {

namespace heap = secheap::heap;
namespace runtime = secheap::runtime;

constexpr secheap::Owner kCallersOwner = 0;

}  // namespace

int secheap_is_active() { return runtime::is_active() ? 1 : 0; }

const char* secheap_version() { return SECHEAP_VERSION; }

void secheap_get_stats(secheap_stats* stats, size_t size) {
  secheap_stats known{0, 0, secheap::violation_count(), heap::mapped_bytes()};
  for (size_t shard = 0; runtime::is_started() && shard < secheap::kCounterShards; ++shard) {
    known.allocations += secheap::counters(shard).allocations.get();
    known.frees += secheap::counters(shard).frees.get();
  }
  std::memset(stats, 0, size);
  std::memcpy(stats, &known, secheap::smaller(size, sizeof known));
}

void* secheap_malloc(size_t size) {
  return runtime::is_started() ? heap::allocate(size, kCallersOwner) : nullptr;
}

void* secheap_calloc(size_t count, size_t size) {
  if (!runtime::is_started() || (size != 0 && count > SIZE_MAX / size)) return nullptr;
  return heap::allocate_zeroed(count * size, kCallersOwner);
}

void* secheap_aligned_alloc(size_t alignment, size_t size) {
  if (!runtime::is_started() || !std::has_single_bit(alignment)) return nullptr;
  return heap::allocate_aligned(size, alignment, kCallersOwner);
}

void* secheap_realloc(void* block, size_t size) {
  return block == nullptr ? secheap_malloc(size) : heap::reallocate(block, size, kCallersOwner);
}

void secheap_free(void* block) {
  if (block != nullptr) heap::deallocate(block, kCallersOwner);
}

size_t secheap_usable_size(const void* block) { return heap::size_of(block); }

secheap_pool* secheap_pool_create() {
  return runtime::is_started() ? secheap::os::create<secheap_pool>() : nullptr;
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
  if (const auto entry = pool->blocks.take(block); entry.block != nullptr) {
    if (entry.slot != nullptr) std::memcpy(entry.slot, block, heap::size_of(block));
    heap::deallocate(block, kCallersOwner);
    return entry.slot;
  }
  const secheap::Block found = heap::find(block);
  if (found.is_live_at(block)) {
    secheap::report({secheap::Kind::kWrongHeap, secheap::Noticed::kAtFree, block, block, found.size,
                     found.stacks, "it does not belong to this pool"});
  } else {
    heap::deallocate(block, kCallersOwner);  // The heap names the misuse.
  }
  return nullptr;
}

void secheap_pool_reset(secheap_pool* pool) {
  pool->blocks.drain([](const auto& entry) { heap::deallocate(entry.block, kCallersOwner); });
}

void secheap_pool_destroy(secheap_pool* pool) {
  if (pool == nullptr) return;
  secheap_pool_reset(pool);
  secheap::os::destroy(pool);
}
