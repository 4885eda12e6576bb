// Allocating and freeing a slot from the thread's own cache, with no lock, locked instruction or system call.
// Whatever is unusual, any misuse included, leaves with nothing changed, and the slow path looks again.
#pragma once

#include "heap/region/canary.h"
#include "heap/slots/class_map.h"
#include "heap/slots/fetch.h"
#include "heap/slots/neighbours.h"
#include "heap/cache/threads.h"

namespace secheap::heap {

// Short slots are wiped and checked whole, and without a call.
enum class Width : uint8_t { kShort, kWide };

inline constexpr size_t kLargestShortRequest = kShortRun - kSlotOverhead;

using SlowAllocate = void* (*)(size_t size, Owner owner);
using SlowDeallocate = void (*)(void* block, Owner owner);

// Each case is a function of its own, reached by a jump, so that none pays for another's registers.
template <Path kPath, Width kWidth, SlowAllocate kSlow, bool kZeroed>
SECHEAP_NOINLINE void* take_slot(size_t size, Owner owner, ThreadCache& cache) {
  if (kWidth == Width::kWide && size > kLargestSlotRequest) [[unlikely]]
    return kSlow(size, owner);
  Pool& pool = cache.pools[kWidth == Width::kShort ? grain_of(size) : serving_class(size)];
  if (cache.canaries_left == 0 || !pool.is_ready()) [[unlikely]]
    return kSlow(size, owner);

  const auto [slot, record] = pool.pick();
  const size_t stride = pool.stride();
  // A slot that was never used is not read, which would fault its page in twice.
  if (const uint32_t word = record->word.load(std::memory_order_relaxed); word != 0) {
    if ((word & kLiveBit) != 0) [[unlikely]]
      return kSlow(size, owner);
    if (kPath == Path::kChecked &&
        !(kWidth == Width::kShort ? is_zero_short(slot - 1, stride)
                                  : is_zero(slot - 1, footprint(size_in(word), stride)))) [[unlikely]]
      return kSlow(size, owner);
  }

  const Pool::Pick later = pool.later_pick();
  pool.advance();
  fetch_ends(later, size);
  if constexpr (kPath == Path::kChecked) {
    kWidth == Width::kShort ? prefetch(later.slot + size / 2) : fetch_body(later.slot, size);
  }
  cache.counters->allocations.bump();
  if constexpr (os::kIsWindows) bag_of(slot).note_owner(owner);
  const uint8_t canary = cache.next_canary();
  Canary(slot, size, stride - 1, canary).place();
  record->set_live(size, canary, owner);
  return kZeroed && kPath == Path::kLean ? std::memset(slot, 0, size) : slot;
}

template <SlowAllocate kSlow, bool kZeroed = false>
SECHEAP_INLINE void* allocate_or(size_t size, Owner owner) {
  if (ThreadCache* cache = own_cache()) [[likely]] {
    if (cache->path == Path::kChecked) [[likely]] {
      if (size <= kLargestShortRequest) [[likely]]
        return take_slot<Path::kChecked, Width::kShort, kSlow, kZeroed>(size, owner, *cache);
      return take_slot<Path::kChecked, Width::kWide, kSlow, kZeroed>(size, owner, *cache);
    }
    if (cache->path == Path::kLean)
      return take_slot<Path::kLean, Width::kWide, kSlow, kZeroed>(size, owner, *cache);
  }
  return kSlow(size, owner);
}

// A block that is plainly live, in a slot, with whole canaries.
struct SoundSlot {
  const Bag* bag;
  size_t index;
  size_t stride;
  Record* record;
  uint32_t word;

  SECHEAP_INLINE bool find(void* block, Owner owner) {
    const Region* region = page_map.find(block);
    if (region == nullptr || !region->is_unaltered_bag()) [[unlikely]]
      return false;
    bag = static_cast<const Bag*>(region);
    const Bag::Position position = bag->position_of(block);
    if (position.offset != 0) [[unlikely]]
      return false;
    index = position.index;
    stride = bag->stride;
    record = &bag->record(index);
    word = record->word.load(std::memory_order_acquire);
    return record->is_plainly_live(word, owner) &&
           Canary(static_cast<char*>(block), size_in(word), stride - 1, canary_in(word)).is_whole();
  }
};

// For a slot that was found sound.
template <Width kWidth, SlowDeallocate kSlow>
SECHEAP_NOINLINE void quarantine_slot(char* slot, const Bag& bag, ThreadCache& cache, size_t index) {
  Record& record = bag.record(index);
  const size_t stride = bag.stride;
  Quarantine<SlotRef>& quarantine = cache.quarantine_for(kWidth == Width::kShort ? 0 : bag.size_class);
  if (!quarantine.accepts_more()) [[unlikely]]
    return kSlow(slot, record.owner_of(record.word.load(std::memory_order_relaxed)));
  if (has_live_neighbour(record)) {
    if constexpr (kWidth == Width::kShort) {
      fetch_surroundings(slot);
    } else {
      fetch_body(slot, size_in(record.word.load(std::memory_order_relaxed)));
    }
    if (!neighbours_look_whole(record, slot, stride)) [[unlikely]]
      return kSlow(slot, record.owner_of(record.word.load(std::memory_order_relaxed)));
  }
  const size_t size = size_in(record.word.load(std::memory_order_relaxed));
  set_freed(record, size);
  cache.counters->frees.bump();
  // The wipe comes first, since a signal handler may exit, which checks the quarantine.
  kWidth == Width::kShort ? wipe_short(slot - 1, stride) : wipe(slot - 1, footprint(size, stride));
  quarantine.add(bag.ref(index), stride + sizeof(SlotRef));
}

template <Path kPath, SlowDeallocate kSlow>
SECHEAP_NOINLINE void give_slot(void* block, Owner owner, ThreadCache& cache) {
  SoundSlot found;
  if (!found.find(block, owner)) [[unlikely]]
    return kSlow(block, owner);
  if constexpr (kPath == Path::kChecked) {
    auto* slot = static_cast<char*>(block);
    if (found.stride <= kShortRun) [[likely]]
      return quarantine_slot<Width::kShort, kSlow>(slot, *found.bag, cache, found.index);
    return quarantine_slot<Width::kWide, kSlow>(slot, *found.bag, cache, found.index);
  } else {
    Pool& pool = cache.pools[found.bag->size_class];
    if (!pool.has_room()) [[unlikely]]
      return kSlow(block, owner);
    set_freed(*found.record, size_in(found.word));
    pool.enqueue(found.bag->ref(found.index));
    cache.counters->frees.bump();
  }
}

// Null and foreign pointers go to the slow path too.
template <SlowDeallocate kSlow>
SECHEAP_INLINE void deallocate_or(void* block, Owner owner) {
  if (ThreadCache* cache = own_cache()) [[likely]] {
    if (cache->path == Path::kChecked) [[likely]]
      return give_slot<Path::kChecked, kSlow>(block, owner, *cache);
    if (cache->path == Path::kLean) return give_slot<Path::kLean, kSlow>(block, owner, *cache);
  }
  kSlow(block, owner);
}

}  // namespace secheap::heap
