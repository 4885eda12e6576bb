#include "heap/slots/bag_pool.h"

#include "config/active.h"
#include "heap/region/region.h"
#include "heap/slots/class_map.h"

namespace secheap::heap {

BagExtent BagChunk::take_extent(Random& random) {
  uint32_t choice = vacant_;
  for (uint32_t skip = random.below(static_cast<size_t>(std::popcount(vacant_))); skip > 0; --skip)
    choice &= choice - 1;
  const auto index = static_cast<size_t>(std::countr_zero(choice));
  vacant_ &= ~(1U << index);
  if ((prepared_ >> index & 1) == 0) lay_guards(index, random);
  return {this, base() + index * bag_size_, guarded_[index]};
}

void BagChunk::vacate(const Bag* last_bag, char* extent) {
  const size_t index = static_cast<size_t>(extent - base()) / bag_size_;
  if (last_bag != nullptr) last_use_[index] = {last_bag->first, last_bag->stride, last_bag->touched_bytes()};
  page_map.set(extent, bag_size_, this);
  vacant_ |= 1U << index;
}

Block BagChunk::find(const void* address) const {
  const LastUse use = last_use_[(address_of(address) - address_of(base())) / bag_size_];
  const size_t offset = address_of(address) - address_of(use.first);
  if (offset >= use.extent || use.stride == 0) return {BlockState::kVacant};
  return {BlockState::kFreed, 0, use.first + offset / use.stride * use.stride, use.stride - kSlotOverhead};
}

// An extent keeps its guards from one bag to the next. A guard costs a large class a whole slot or two, so
// those bags get a quarter as many.
void BagChunk::lay_guards(size_t index, Random& random) {
  const size_t unit_pages = bag_size_ / kBagUnits / kPageSize;
  const size_t scale = 100 * unit_pages;
  uint64_t guarded = index == 0 ? 1 : 0;
  if ((index + 1) * bag_size_ == kChunkSize) guarded |= uint64_t{1} << (kBagUnits - 1);
  for (size_t unit = 0; unit < kBagUnits; ++unit) {
    if ((guarded >> unit & 1) == 0 && random.below(scale) < active_options().guard_percent &&
        add_random_guard((index * kBagUnits + unit) * unit_pages)) {
      guarded |= uint64_t{1} << unit;
    }
  }
  guarded_[index] = guarded;
  prepared_ |= 1U << index;
}

Bag* BagPool::obtain(size_t size_class, Random& random) {
  Bag* bag = find_or_make(size_class, random);
  if (bag == nullptr) return nullptr;
  class_map.count_bag_gained(size_class, regions_);
  regions_.usage.count_in_use(static_cast<ptrdiff_t>(bag->size()));
  return bag;
}

Bag* BagPool::find_or_make(size_t size_class, Random& random) {
  const os::Lock lock(mutex_);
  if (Bag* bag = idle_by_class_[size_class].first()) {
    remove_idle(*bag);
    return bag;
  }
  const BagLists& lists = lists_for(bag_size_for(size_class));
  Bag* old = lists.idle.last();
  while (old != nullptr && !can_give_up(*old)) old = lists.idle.last();
  if (old == nullptr) return create_in_vacant_extent(size_class, random);
  Bag* bag = create(old->extent, size_class, random);
  if (bag == nullptr) return nullptr;
  remove_idle(*old);
  regions_.remove(*old);
  old->keeps_metadata = true;
  dispose_of(*old);
  return bag;
}

Bag* BagPool::create(const BagExtent& extent, size_t size_class, Random& random) {
  Bag* bag = Bag::create(extent, size_class, random);
  if (bag == nullptr) return nullptr;
  page_map.set(extent.base, bag->size(), bag);
  regions_.add(*bag);
  return bag;
}

Bag* BagPool::create_in_vacant_extent(size_t size_class, Random& random) {
  const size_t size = bag_size_for(size_class);
  BagLists& lists = lists_for(size);
  if (lists.chunks_with_room.empty()) {
    auto* chunk = Chunk::create<BagChunk>(regions_, size);
    if (chunk == nullptr) return nullptr;
    lists.chunks_with_room.push_back(chunk);
    ++chunk_count_;
  }
  const BagExtent extent = lists.chunks_with_room.first()->take_extent(random);
  if (extent.chunk->is_full()) lists.chunks_with_room.remove(extent.chunk);
  Bag* bag = create(extent, size_class, random);
  bag != nullptr ? regions_.usage.count_growth(Growth::kBags, size) : vacate(extent, nullptr);
  return bag;
}

void BagPool::put_back(Bag& bag) {
  SECHEAP_ASSERT(bag.in_use == 0);
  class_map.count_bag_lost(bag.size_class);
  regions_.usage.count_in_use(-static_cast<ptrdiff_t>(bag.size()));
  const os::Lock lock(mutex_);
  lists_for(bag.size()).idle.push_front(&bag);
  idle_by_class_[bag.size_class].push_front(&bag);
  idle_bytes_.store(idle_bytes() + bag.size(), std::memory_order_relaxed);
  regions_.usage.note_change();
}

bool BagPool::can_give_up(Bag& bag) {
  bag.check_free_slots(Noticed::kAtReuse);
  if (!bag.has_leaked_slots()) {
    bag.clear_poison();
    return true;
  }
  remove_idle(bag);
  bag.purge();
  bag.is_kept_for_class = true;
  idle_by_class_[bag.size_class].push_front(&bag);
  return false;
}

void BagPool::remove_idle(Bag& bag) {
  idle_by_class_[bag.size_class].remove(&bag);
  if (std::exchange(bag.is_kept_for_class, false)) return;
  lists_for(bag.size()).idle.remove(&bag);
  idle_bytes_.store(idle_bytes() - bag.size(), std::memory_order_relaxed);
}

void BagPool::vacate(const BagExtent& extent, Bag* bag) {
  BagChunk& chunk = *extent.chunk;
  BagLists& lists = lists_for(chunk.bag_size());
  if (chunk.is_full()) lists.chunks_with_room.push_back(&chunk);
  chunk.vacate(bag, extent.base);
  if (bag != nullptr) {
    regions_.remove(*bag);
    dispose_of(*bag);
  }
  if (chunk.is_vacant() && !keeps_chunks_) {
    release(chunk);
  } else {
    os::discard(extent.base, chunk.bag_size());
  }
}

void BagPool::release(BagChunk& chunk) {
  lists_for(chunk.bag_size()).chunks_with_room.remove(&chunk);
  chunk.destroy(regions_);
  --chunk_count_;
}

bool BagPool::release_chunks() {
  purge(SIZE_MAX);
  const os::Lock lock(mutex_);
  for (const BagLists& lists : lists_) {
    for (BagChunk *chunk = lists.chunks_with_room.first(), *next = nullptr; chunk != nullptr; chunk = next) {
      next = chunk->link.next;
      if (chunk->is_vacant()) release(*chunk);
    }
  }
  return chunk_count_ == 0;
}

void BagPool::purge(size_t bytes) {
  if (idle_bytes() == 0) return;
  const os::Lock lock(mutex_);
  const size_t target = idle_bytes() - smaller(idle_bytes(), bytes);
  for (const BagLists& lists : lists_) {
    while (idle_bytes() > target && !lists.idle.empty()) {
      Bag& bag = *lists.idle.last();
      if (!can_give_up(bag)) continue;
      remove_idle(bag);
      vacate(BagExtent(bag.extent), &bag);
    }
  }
}

void BagPool::check_at_exit(size_t& budget) {
  os::if_unlocked(mutex_, [&] {
    for (const BagLists& lists : lists_) {
      for (const Bag* bag = lists.idle.first(); bag != nullptr && budget > 0; bag = bag->age_link.next) {
        bag->check_free_slots(Noticed::kAtExit);
        budget -= smaller(budget, bag->touched_bytes());
      }
    }
  });
}

void BagPool::verify() {
  const os::Lock lock(mutex_);
  size_t idle = 0;
  for (const BagLists& lists : lists_) {
    for (const Bag* bag = lists.idle.first(); bag != nullptr; bag = bag->age_link.next) {
      bag->verify();
      SECHEAP_REQUIRE(bag->in_use == 0 && !bag->is_offered);
      idle += bag->size();
    }
  }
  SECHEAP_REQUIRE(idle == idle_bytes());
}

}  // namespace secheap::heap
