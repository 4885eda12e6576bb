#include "heap/slots/bag_store.h"

#include "heap/region/disposal.h"
#include "heap/slots/class_map.h"

namespace secheap::heap {

Bag* BagStore::obtain(size_t size_class, Random& random) {
  Bag* bag = find_or_make(size_class, random);
  if (bag == nullptr) return nullptr;
  class_map.count_bag_gained(size_class, regions_);
  regions_.usage.count_in_use(static_cast<ptrdiff_t>(bag->size()));
  return bag;
}

Bag* BagStore::find_or_make(size_t size_class, Random& random) {
  const os::Lock lock(mutex_);
  if (Bag* bag = idle_by_class_[size_class].first()) {
    unshelve(*bag);
    return bag;
  }
  Bag* old = shelf_for(bag_size_for(size_class)).idle.last();
  if (old == nullptr) return create_in_vacant_place(size_class, random);
  old->check_free_slots(Noticed::kAtReuse);
  Bag* bag = create(old->place, size_class, random);
  if (bag == nullptr) return nullptr;
  unshelve(*old);
  regions_.delist(*old);
  old->keeps_metadata = true;
  dispose_of(*old);
  return bag;
}

Bag* BagStore::create(const BagPlace& place, size_t size_class, Random& random) {
  Bag* bag = Bag::create(place, size_class, random);
  if (bag == nullptr) return nullptr;
  page_map.set(place.base, bag->size(), bag);
  regions_.enlist(*bag);
  return bag;
}

Bag* BagStore::create_in_vacant_place(size_t size_class, Random& random) {
  const size_t size = bag_size_for(size_class);
  Shelf& shelf = shelf_for(size);
  if (shelf.chunks_with_room.empty()) {
    auto* chunk = Chunk::create<BagChunk>(regions_, size);
    if (chunk == nullptr) return nullptr;
    shelf.chunks_with_room.push_back(chunk);
    ++chunk_count_;
  }
  const BagPlace place = shelf.chunks_with_room.first()->take_place(random);
  if (place.chunk->is_full()) shelf.chunks_with_room.remove(place.chunk);
  Bag* bag = create(place, size_class, random);
  bag != nullptr ? regions_.usage.count_growth(Growth::kBags, size) : vacate(place, nullptr);
  return bag;
}

void BagStore::shelve(Bag& bag) {
  SECHEAP_ASSERT(bag.in_use == 0);
  class_map.count_bag_lost(bag.size_class);
  regions_.usage.count_in_use(-static_cast<ptrdiff_t>(bag.size()));
  const os::Lock lock(mutex_);
  shelf_for(bag.size()).idle.push_front(&bag);
  idle_by_class_[bag.size_class].push_front(&bag);
  idle_bytes_.store(idle_bytes() + bag.size(), std::memory_order_relaxed);
  regions_.usage.note_change();
}

void BagStore::unshelve(Bag& bag) {
  shelf_for(bag.size()).idle.remove(&bag);
  idle_by_class_[bag.size_class].remove(&bag);
  idle_bytes_.store(idle_bytes() - bag.size(), std::memory_order_relaxed);
}

void BagStore::vacate(const BagPlace& place, Bag* bag) {
  BagChunk& chunk = *place.chunk;
  Shelf& shelf = shelf_for(chunk.bag_size());
  if (chunk.is_full()) shelf.chunks_with_room.push_back(&chunk);
  chunk.vacate(bag, place.base);
  if (bag != nullptr) {
    regions_.delist(*bag);
    dispose_of(*bag);
  }
  if (chunk.is_vacant() && !keeps_chunks_) {
    release(chunk);
  } else {
    os::discard(place.base, chunk.bag_size());
  }
}

void BagStore::release(BagChunk& chunk) {
  shelf_for(chunk.bag_size()).chunks_with_room.remove(&chunk);
  chunk.destroy(regions_);
  --chunk_count_;
}

bool BagStore::release_chunks() {
  purge(SIZE_MAX);
  const os::Lock lock(mutex_);
  for (const Shelf& shelf : shelves_) {
    for (BagChunk *chunk = shelf.chunks_with_room.first(), *next = nullptr; chunk != nullptr; chunk = next) {
      next = chunk->link.next;
      if (chunk->is_vacant()) release(*chunk);
    }
  }
  return chunk_count_ == 0;
}

void BagStore::purge(size_t bytes) {
  if (idle_bytes() == 0) return;
  const os::Lock lock(mutex_);
  const size_t target = idle_bytes() - smaller(idle_bytes(), bytes);
  for (const Shelf& shelf : shelves_) {
    while (idle_bytes() > target && !shelf.idle.empty()) {
      Bag& bag = *shelf.idle.last();
      unshelve(bag);
      bag.check_free_slots(Noticed::kAtReuse);
      vacate(BagPlace(bag.place), &bag);
    }
  }
}

void BagStore::check_at_exit(size_t& budget) {
  os::if_unlocked(mutex_, [&] {
    for (const Shelf& shelf : shelves_) {
      for (const Bag* bag = shelf.idle.first(); bag != nullptr && budget > 0; bag = bag->age_link.next) {
        bag->check_free_slots(Noticed::kAtExit);
        budget -= smaller(budget, bag->touched_bytes());
      }
    }
  });
}

void BagStore::verify() {
  const os::Lock lock(mutex_);
  size_t idle = 0;
  for (const Shelf& shelf : shelves_) {
    for (const Bag* bag = shelf.idle.first(); bag != nullptr; bag = bag->age_link.next) {
      bag->verify();
      SECHEAP_REQUIRE(bag->in_use == 0 && !bag->is_offered);
      idle += bag->size();
    }
  }
  SECHEAP_REQUIRE(idle == idle_bytes());
}

}  // namespace secheap::heap
