#include "heap/slots/bag_pool.h"

#include "heap/region/disposal.h"
#include "heap/slots/class_map.h"

namespace secheap::heap {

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
  if (!bag.has_leaked_slots()) return true;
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
