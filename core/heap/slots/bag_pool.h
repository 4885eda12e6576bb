// Where bags come from and go to. An empty bag stays idle, ready for any class, until it is purged. Its pages
// then go back to the system, and so does a chunk without bags.
#pragma once

#include "heap/region/chunk.h"
#include "heap/slots/bag.h"

namespace secheap::heap {

// A chunk cut into extents for bags of one size. The page map names it where an extent is vacant.
class BagChunk final : public Chunk {
 public:
  explicit BagChunk(size_t bag_size) : Chunk(kNoBlocks), bag_size_(bag_size), vacant_(all_extents()) {}

  [[nodiscard]] bool is_full() const { return vacant_ == 0; }
  [[nodiscard]] bool is_vacant() const { return vacant_ == all_extents(); }
  [[nodiscard]] size_t bag_size() const { return bag_size_; }

  BagExtent take_extent(Random& random);
  // `last_bag` is null if the extent has not had one since it was taken.
  void vacate(const Bag* last_bag, char* extent);

  // A vacant extent still knows where its last bag's slots were, so that a late double free gets its name.
  [[nodiscard]] Block find(const void* address) const override;

  Link<BagChunk> link;

 private:
  static constexpr size_t kMostExtents = kChunkSize / bag_size_for(0);

  struct LastUse {
    char* first;
    size_t stride;
    size_t extent;
  };

  [[nodiscard]] uint32_t all_extents() const { return (1U << (kChunkSize / bag_size_)) - 1; }
  void lay_guards(size_t index, Random& random);

  size_t bag_size_;
  uint32_t vacant_;
  uint32_t prepared_ = 0;
  uint64_t guarded_[kMostExtents]{};
  LastUse last_use_[kMostExtents]{};
};

class BagPool {
 public:
  constexpr explicit BagPool(Regions& regions) : regions_(regions) {}

  // A bag with no slot in use. Null when memory has run out.
  Bag* obtain(size_t size_class, Random& random);
  void put_back(Bag& bag);

  [[nodiscard]] size_t idle_bytes() const { return idle_bytes_.load(std::memory_order_relaxed); }
  // Gives back about this many bytes of idle bags, oldest first.
  void purge(size_t bytes);
  // From here on a chunk without bags keeps its addresses, until they are asked for. True if none is left.
  void keep_chunks() { keeps_chunks_ = true; }
  bool release_chunks();

  // Checks idle bags for writes, newest first, and lowers `budget` by the bytes read. Waits for no lock.
  void check_at_exit(size_t& budget);
  void verify();
  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

  [[nodiscard]] Regions& regions() const { return regions_; }

 private:
  // All that concerns bags of one size.
  struct BagLists {
    List<BagChunk, &BagChunk::link> chunks_with_room;
    List<Bag, &Bag::age_link> idle;  // Newest first.
  };

  BagLists& lists_for(size_t bag_size) { return lists_[bag_size == bag_size_for(0) ? 0 : 1]; }
  Bag* find_or_make(size_t size_class, Random& random);
  Bag* create(const BagExtent& extent, size_t size_class, Random& random);
  Bag* create_in_vacant_extent(size_t size_class, Random& random);
  // Checks an idle bag whose memory is wanted. If it has leaked slots, it is kept for its class instead.
  bool can_give_up(Bag& bag);
  void remove_idle(Bag& bag);
  void vacate(const BagExtent& extent, Bag* bag);
  void release(BagChunk& chunk);

  Regions& regions_;
  os::RankedMutex<os::Rank::kBagPool> mutex_;
  BagLists lists_[2];
  List<Bag, &Bag::link> idle_by_class_[kClassCount];
  std::atomic<size_t> idle_bytes_{0};
  size_t chunk_count_ = 0;
  std::atomic<bool> keeps_chunks_{false};
};

}  // namespace secheap::heap
