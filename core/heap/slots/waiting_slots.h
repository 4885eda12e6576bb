// The slots of one arena that have left the quarantine, and wait for a sweep. They are bits in their bags.
// Its arena's lock guards it.
#pragma once

#include "heap/region/docket.h"
#include "heap/slots/bag_stock.h"

namespace secheap::heap {

class WaitingSlots {
 public:
  WaitingSlots(BagStock& stock, Regions& regions) : stock_(stock), regions_(regions) {}

  // For slots that have served their time.
  SECHEAP_INLINE void pass(const SlotGroup& group) {
    regions_.gate.pass(
        group, [this](const SlotGroup& cleared, Clearance clearance) { stock_.put_back(cleared, clearance); },
        [this](const SlotGroup& held) { add(held); });
  }
  // After some have passed.
  void count() {
    if (uncounted_ != 0) regions_.usage.count_waiting(static_cast<ptrdiff_t>(std::exchange(uncounted_, 0)));
  }

  // See heap/sweep/sweeper.h. end_trial() returns the bytes that it has released.
  void begin_trial(Docket& docket);
  size_t end_trial();
  // They give their pages back, and keep their places. They must be wiped.
  void rest_waiting();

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
    bag.has_unrested_slots = true;
    uncounted_ += count * bag.stride;
  }

  BagStock& stock_;
  Regions& regions_;
  List<Bag, &Bag::waiting_link> bags_;
  size_t uncounted_ = 0;
};

}  // namespace secheap::heap
