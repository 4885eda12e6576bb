// Allocating and freeing a slot from the thread's own cache, with no lock, locked instruction or system call.
// Whatever is unusual, any misuse included, leaves with nothing changed, and the slow path looks again.
#pragma once

#include <utility>

#include "heap/canary.h"
#include "heap/class_map.h"
#include "heap/neighbours.h"
#include "heap/threads.h"

namespace secheap::heap {

// Null if the slow path has to serve the call.
template <Path kPath>
SECHEAP_INLINE char* take_slot(ThreadCache& cache, size_t size, Owner owner) {
  if (size > kLargestSlotRequest) [[unlikely]]
    return nullptr;
  Pool& pool = cache.pools[serving_class(size)];
  if (cache.draws_left == 0 || !pool.is_ready()) [[unlikely]]
    return nullptr;

  const Pool::Pick pick = pool.pick();
  const size_t stride = pool.stride();
  const uint32_t word = pick.record->word.load(std::memory_order_relaxed);
  if ((word & kLiveBit) != 0) [[unlikely]]
    return nullptr;
  // A slot that was never used is not read, which would fault its page in twice.
  if (kPath == Path::kChecked && word != 0) {
    const bool clean = stride <= kShortRun ? is_zero_short(pick.slot - 1, stride)
                                           : is_zero(pick.slot - 1, footprint(size_in(word), stride));
    if (!clean) [[unlikely]]
      return nullptr;
  }

  const uint32_t draw = cache.draws[--cache.draws_left];
  const Pool::Pick& later = pool.advance(draw);
  if constexpr (kPath == Path::kChecked) {
    pool.fetch_ahead(later, size);
  } else {
    prefetch(later.slot - 1);
    prefetch(later.slot + size);
    prefetch(later.record);
  }
  cache.counters->allocations.bump();
  if constexpr (os::kIsWindows) bag_of(pick.slot).note_owner(owner);
  Canary(pick.slot, size, stride - 1, first_canary_byte(draw)).place();
  pick.record->set_live(size, first_canary_byte(draw), owner);
  return pick.slot;
}

// A block that is plainly live, in a slot, with whole canaries.
struct SoundSlot {
  const Bag* bag;
  char* slot;
  size_t index;
  size_t stride;
  Record* record;
  uint32_t word;

  SECHEAP_INLINE bool find(void* block, Owner owner) {
    const Region* region = page_map.find(block);
    if (region == nullptr || !region->is_bag()) [[unlikely]]
      return false;
    bag = static_cast<const Bag*>(region);
    const size_t offset = address_of(block) - address_of(bag->first);
    index = bag->index_at(offset);
    stride = bag->stride;
    if (offset >= bag->extent || index * stride != offset) [[unlikely]]
      return false;
    slot = static_cast<char*>(block);
    record = &bag->record(index);
    word = record->word.load(std::memory_order_acquire);
    return record->is_plainly_live(word, owner) &&
           Canary(slot, size_in(word), stride - 1, canary_in(word)).is_whole();
  }
};

// Blocks that were allocated together lie shuffled within a short stretch, and tend to be freed together. The
// processor cannot foresee that order, so the wait for one neighbour is used to fetch the rest.
inline constexpr size_t kSurroundings = kKiB;

template <size_t... kLines>
SECHEAP_INLINE void fetch_surroundings(const char* slot, std::index_sequence<kLines...> /*lines*/) {
  (prefetch(align_down(slot, kSurroundings) + kLines * kCacheLine), ...);
}

// False if the slow path has to serve the call.
template <Path kPath>
SECHEAP_INLINE bool give_slot(ThreadCache& cache, const SoundSlot& found) {
  const auto [bag, slot, index, stride, record, word] = found;
  if constexpr (kPath == Path::kLean) {
    Pool& pool = cache.pools[bag->size_class];
    if (!pool.has_room()) [[unlikely]]
      return false;
    set_freed(*record, size_in(word));
    pool.enqueue(bag->ref(index));
    cache.counters->frees.bump();
  } else {
    Quarantine<SlotRef>& quarantine = cache.quarantine_for(bag->size_class);
    if (!quarantine.accepts_more()) [[unlikely]]
      return false;
    if (has_live_neighbour(*record)) {
      if (stride <= kShortRun) {
        fetch_surroundings(slot, std::make_index_sequence<kSurroundings / kCacheLine>());
      }
      if (!neighbours_look_whole(*record, slot, stride)) [[unlikely]]
        return false;
    }
    set_freed(*record, size_in(word));
    quarantine.add(bag->ref(index), stride + sizeof(SlotRef));
    cache.counters->frees.bump();
    if (stride <= kShortRun) {
      wipe_short(slot - 1, stride);
    } else {
      wipe(slot - 1, footprint(size_in(word), stride));
    }
  }
  return true;
}

// Each path is a function of its own, reached by a jump, so that neither pays for the other's registers.
template <Path kPath, void* (*kSlow)(size_t, Owner)>
SECHEAP_NOINLINE void* allocate_on(size_t size, Owner owner, ThreadCache& cache) {
  char* slot = take_slot<kPath>(cache, size, owner);
  return slot != nullptr ? slot : kSlow(size, owner);
}

template <Path kPath, void (*kSlow)(void*, Owner)>
SECHEAP_NOINLINE void deallocate_on(void* block, Owner owner, ThreadCache& cache) {
  SoundSlot found;
  if (!found.find(block, owner) || !give_slot<kPath>(cache, found)) [[unlikely]]
    kSlow(block, owner);
}

template <void* (*kSlow)(size_t, Owner)>
SECHEAP_INLINE void* allocate_or(size_t size, Owner owner) {
  if (ThreadCache* cache = own_cache()) [[likely]] {
    if (cache->path == Path::kChecked) return allocate_on<Path::kChecked, kSlow>(size, owner, *cache);
    if (cache->path == Path::kLean) return allocate_on<Path::kLean, kSlow>(size, owner, *cache);
  }
  return kSlow(size, owner);
}

// Null and foreign pointers go to the slow path too.
template <void (*kSlow)(void*, Owner)>
SECHEAP_INLINE void deallocate_or(void* block, Owner owner) {
  if (ThreadCache* cache = own_cache()) [[likely]] {
    if (cache->path == Path::kChecked) return deallocate_on<Path::kChecked, kSlow>(block, owner, *cache);
    if (cache->path == Path::kLean) return deallocate_on<Path::kLean, kSlow>(block, owner, *cache);
  }
  kSlow(block, owner);
}

}  // namespace secheap::heap
