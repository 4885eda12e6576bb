// The quarantine of one arena's slots. Freed slots are first gathered in their bags' bitmaps, so that they
// can wait and leave up to 64 at a time. Its arena's lock guards it.
#pragma once

#include <span>

#include "heap/slots/life.h"
#include "heap/slots/waiting_slots.h"
#include "quarantine/quarantine.h"

namespace secheap::heap {

class SlotQuarantine {
 public:
  static constexpr size_t kMostAtOnce = 256;

  explicit SlotQuarantine(WaitingSlots& waiting) : waiting_(waiting) {}

  // Takes those of the freed slots that belong to the arena. It moves the others to the front, and returns
  // their number.
  size_t hold(std::span<SlotRef> slots, uint8_t arena, Random& random);
  // Releases all that is quarantined, when memory has run out.
  void drain();

  // Also closes the groups that are being gathered, which clears their bits in the bags.
  template <class Visit>
  void for_each(Visit visit) {
    close_groups();
    for (Quarantine<SlotGroup>& quarantine : by_size_) {
      for (const SlotGroup& group : quarantine) visit(group);
    }
  }

  // Calls visit(bag, index) for each slot, and changes nothing.
  template <class Visit>
  void for_each_index(Visit visit) {
    const auto expand = [&visit](const SlotGroup& group) {
      group.for_each_index([&](size_t index) { visit(group.bag(), index); });
    };
    for (const SlotRef slot : std::span(open_, open_count_)) expand(slot.bag().gathered(slot));
    for (Quarantine<SlotGroup>& quarantine : by_size_) {
      for (const SlotGroup& group : quarantine) expand(group);
    }
  }

 private:
  void close_groups();

  WaitingSlots& waiting_;
  // Small and large slots wait apart, so that a few large frees do not flush the small ones.
  Quarantine<SlotGroup> by_size_[2];
  size_t gathered_bytes_ = 0;
  size_t open_count_ = 0;
  SlotRef open_[4 * kMostAtOnce];  // One slot of each group that is being gathered.
};

}  // namespace secheap::heap
