#include "heap/slots/bag_store.h"

#include "heap/region/chunk.h"
#include "os/lock.h"
#include "quarantine/scrub.h"

namespace secheap::heap {

// A chunk cut into places for bags of one size. The page map names it where a place is vacant.
class BagChunk final : public Chunk {
 public:
  explicit BagChunk(size_t bag_size) : bag_size_(bag_size), vacant_(all_places()) {}

  [[nodiscard]] bool is_full() const { return vacant_ == 0; }
  [[nodiscard]] bool is_vacant() const { return vacant_ == all_places(); }
  [[nodiscard]] size_t bag_size() const { return bag_size_; }

  BagPlace take_place(Random& random) {
    uint32_t choice = vacant_;
    for (uint32_t skip = random.below(static_cast<size_t>(std::popcount(vacant_))); skip > 0; --skip)
      choice &= choice - 1;
    const auto index = static_cast<size_t>(std::countr_zero(choice));
    vacant_ &= ~(1U << index);
    if ((prepared_ >> index & 1) == 0) lay_guards(index, random);
    return {this, base() + index * bag_size_, guarded_[index]};
  }

  void vacate(const Bag* last_bag, char* place) {
    const size_t index = static_cast<size_t>(place - base()) / bag_size_;
    if (last_bag != nullptr)
      last_use_[index] = {last_bag->first, last_bag->stride, last_bag->touched_bytes()};
    page_map.set(place, bag_size_, this);
    vacant_ |= 1U << index;
  }

  // A vacant place still knows where its last bag's slots were, so that a late double free gets its name.
  [[nodiscard]] Block find(const void* address) const override {
    const LastUse& use = last_use_[(address_of(address) - address_of(base())) / bag_size_];
    const size_t offset = address_of(address) - address_of(use.first);
    if (offset >= use.extent) return {BlockState::kVacant};
    return {BlockState::kFreed, 0, use.first + offset / use.stride * use.stride, use.stride - kSlotOverhead};
  }

  // It has no live block of its own.
  [[nodiscard]] Block next_block(Owner /*owner*/, const void* /*after*/) const override { return {}; }
  void retire(ThreadCache& /*cache*/, const Block& /*block*/, Retirement /*retirement*/) override {}
  bool resize(const Block& /*block*/, size_t /*size*/, bool /*insist*/) override { return false; }
  void mark_reported(const Block& /*block*/) override {}

  Link<BagChunk> link;

 private:
  static constexpr size_t kMostPlaces = kChunkSize / bag_size_for(0);

  struct LastUse {
    char* first;
    size_t stride;
    size_t extent;
  };

  [[nodiscard]] uint32_t all_places() const { return (1U << (kChunkSize / bag_size_)) - 1; }

  // A place keeps its guards from one bag to the next. A guard costs a large class a whole slot or two, so
  // those bags get a quarter as many.
  void lay_guards(size_t index, Random& random) {
    const size_t unit_pages = bag_size_ / kBagUnits / os::kPageSize;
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

  size_t bag_size_;
  uint32_t vacant_;
  uint32_t prepared_ = 0;
  uint64_t guarded_[kMostPlaces]{};
  LastUse last_use_[kMostPlaces]{};
};

namespace {

// Page faults cost about as much as the work that fills the pages, so some memory is worth keeping.
constexpr size_t kMostIdleBytes = kIs64Bit ? 64 * kMiB : 16 * kMiB;

// All that concerns bags of one size.
struct Shelf {
  List<BagChunk, &BagChunk::link> chunks_with_room;
  List<Bag, &Bag::age_link> idle;  // Newest first.
};

constinit os::Mutex store_mutex;
constinit Shelf shelves[2];
constinit List<Bag, &Bag::link> idle_by_class[kClassCount];
constinit size_t idle_total = 0;

Shelf& shelf_for(size_t bag_size) { return shelves[bag_size == bag_size_for(0) ? 0 : 1]; }

void unshelve(Bag& bag) {
  shelf_for(bag.size()).idle.remove(&bag);
  idle_by_class[bag.size_class].remove(&bag);
  idle_total -= bag.size();
}

void vacate(const BagPlace& place, Bag* bag) {
  BagChunk& chunk = *place.chunk;
  Shelf& shelf = shelf_for(chunk.bag_size());
  if (chunk.is_full()) shelf.chunks_with_room.push_back(&chunk);
  chunk.vacate(bag, place.base);
  if (bag != nullptr) bag->destroy(true);
  if (!chunk.is_vacant()) {
    os::discard(place.base, chunk.bag_size());
    return;
  }
  shelf.chunks_with_room.remove(&chunk);
  chunk.unmap();
  os::destroy(&chunk);
}

void purge_oldest(Shelf& shelf, size_t bytes) {
  for (size_t purged = 0; purged < bytes && !shelf.idle.empty();) {
    Bag& bag = *shelf.idle.last();
    purged += bag.size();
    unshelve(bag);
    bag.check_free_slots(Noticed::kAtReuse);
    vacate(BagPlace(bag.place), &bag);
  }
}

Bag* convert(Bag& old, size_t size_class, Random& random) {
  old.check_free_slots(Noticed::kAtReuse);
  Bag* bag = Bag::create(old.place, size_class, random);
  if (bag == nullptr) return nullptr;
  unshelve(old);
  old.destroy(false);
  return bag;
}

Bag* create_in_vacant_place(size_t size_class, Random& random) {
  Shelf& shelf = shelf_for(bag_size_for(size_class));
  if (shelf.chunks_with_room.empty()) {
    auto* chunk = os::create<BagChunk>(bag_size_for(size_class));
    if (chunk == nullptr) return nullptr;
    if (!chunk->map()) {
      os::destroy(chunk);
      return nullptr;
    }
    shelf.chunks_with_room.push_back(chunk);
  }
  const BagPlace place = shelf.chunks_with_room.first()->take_place(random);
  if (place.chunk->is_full()) shelf.chunks_with_room.remove(place.chunk);
  Bag* bag = Bag::create(place, size_class, random);
  if (bag == nullptr) vacate(place, nullptr);
  return bag;
}

}  // namespace

Bag* obtain_bag(size_t size_class, Random& random, bool& is_new_memory) {
  const os::Lock lock(store_mutex);
  if (Bag* bag = idle_by_class[size_class].first()) {
    unshelve(*bag);
    return bag;
  }
  const size_t size = bag_size_for(size_class);
  if (Bag* old = shelf_for(size).idle.last()) return convert(*old, size_class, random);
  // The heap grows, so idle bags of the other size make way.
  for (Shelf& shelf : shelves) purge_oldest(shelf, size);
  is_new_memory = true;
  return create_in_vacant_place(size_class, random);
}

void shelve_bag(Bag& bag) {
  const os::Lock lock(store_mutex);
  Shelf& shelf = shelf_for(bag.size());
  shelf.idle.push_front(&bag);
  idle_by_class[bag.size_class].push_front(&bag);
  idle_total += bag.size();
  if (idle_total > kMostIdleBytes) purge_oldest(shelf, idle_total - kMostIdleBytes);
}

void purge_idle_bags(size_t bytes) {
  const os::Lock lock(store_mutex);
  const size_t target = idle_total - smaller(idle_total, bytes);
  for (Shelf& shelf : shelves) purge_oldest(shelf, idle_total - smaller(idle_total, target));
}

void check_idle_bags(size_t& budget) {
  if (!store_mutex.try_lock()) return;
  for (Shelf& shelf : shelves) {
    for (Bag* bag = shelf.idle.first(); bag != nullptr && budget > 0; bag = bag->age_link.next) {
      bag->check_free_slots(Noticed::kAtExit);
      budget -= smaller(budget, bag->touched_bytes());
    }
  }
  store_mutex.unlock();
}

void bag_store_at_fork(os::ForkStep step) { os::hold_across_fork(store_mutex, step); }

}  // namespace secheap::heap
