// The slots of one arena that have left the quarantine, and wait for a sweep. They are bits in their bags.
// Its arena's lock guards it.
#pragma once

#include "heap/region/regions.h"
#include "heap/slots/freelists.h"

namespace secheap::heap {

class WaitingSlots {
 public:
  WaitingSlots(Freelists& freelists, Regions& regions) : freelists_(freelists), regions_(regions) {}

  // For slots that leave the quarantine. Without the sweep they are released at once.
  SECHEAP_INLINE void release(const SlotGroup& group) {
    regions_.is_sweeping.load(std::memory_order_relaxed) ? add(group) : freelists_.put_back(group);
  }
  // Follows a series of release() calls.
  void count() {
    if (uncounted_ != 0) regions_.usage.count_waiting(static_cast<ptrdiff_t>(std::exchange(uncounted_, 0)));
  }

  // See heap/sweep/sweeper.h. end_collection() returns the bytes that it has released.
  void begin_collection(CollectionSet& set);
  size_t end_collection();
  // They give their pages back, and keep their places. They must be wiped.
  void purge_waiting();

  // Checks them for writes, oldest first, and lowers `budget` by the bytes read.
  void check_at_exit(size_t& budget) const;
  void verify() const;

 private:
  SECHEAP_INLINE void add(const SlotGroup& group) {
    Bag& bag = group.bag();
    if (bag.waiting_count == 0) bags_.push_back(&bag);
    const size_t count = group.size();
    bag.waiting(group.word()) |= group.members;
    bag.waiting_count += static_cast<uint32_t>(count);
    bag.has_unpurged_waiting = true;
    uncounted_ += count * bag.stride;
  }

  Freelists& freelists_;
  Regions& regions_;
  List<Bag, &Bag::waiting_link> bags_;
  size_t uncounted_ = 0;
};

}  // namespace secheap::heap
