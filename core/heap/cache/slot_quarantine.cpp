#include "heap/cache/slot_quarantine.h"

#include "heap/region/diagnosis.h"

namespace secheap::heap {

namespace {

// A leaked slot just stays out of its bag.
SECHEAP_COLD void report_unclaimed(SlotRef slot) {
  if (!is_leaked(slot.bag().record(slot.index()).word))
    report_double_free(slot.bag().block_at(slot.index()), Noticed::kAtFree);
}

}  // namespace

size_t SlotQuarantine::hold(std::span<SlotRef> slots, uint8_t arena, Random& random) {
  SECHEAP_ASSERT(slots.size() <= kMostAtOnce);
  size_t others = 0;
  size_t open_count = open_count_;
  size_t bytes = gathered_bytes_;
  for (const SlotRef slot : slots) {
    Bag& bag = slot.bag();
    if (bag.arena != arena) {
      slots[others++] = slot;
      continue;
    }
    const bool is_claimed = claim(bag.record(slot.index()), FreedState::kUnclaimed, FreedState::kClaimed);
    const uint64_t members = is_claimed ? bag.gather(slot.index()) : ~uint64_t{0};
    // A free that was held up after its checks may have undone the first one's claim.
    if ((members >> (slot.index() % 64) & 1) != 0) [[unlikely]]
      report_unclaimed(slot);
    open_[open_count] = slot;
    open_count += members == 0 ? 1 : 0;
    bytes += charge_for(bag.stride);
  }
  open_count_ = open_count;
  gathered_bytes_ = bytes;

  // A group does not know the order of its frees. So all that is gathered at once has to be among the newest
  // blocks, which a release leaves alone.
  const ThresholdRange range = configured_range();
  if (active_options().quarantine != 0 && bytes < range.low / 4 &&
      open_count <= std::size(open_) - kMostAtOnce)
    return others;
  close_groups();
  const auto leave = [this](const SlotGroup& group) { waiting_.release(group); };
  // Small slots outlast as many frees in their queue, and need no count here.
  if (by_size_[0].is_due()) by_size_[0].release(random, {range.low, range.high}, leave);
  if (by_size_[1].is_due()) by_size_[1].release(random, range, leave);
  waiting_.count();
  return others;
}

void SlotQuarantine::close_groups() {
  const bool quarantines = active_options().quarantine != 0;
  for (const SlotRef slot : std::span(open_, std::exchange(open_count_, 0))) {
    const SlotGroup group = slot.bag().take_gathered(slot);
    Quarantine<SlotGroup>& quarantine = by_size_[slot.bag().size_class < kSmallClassCount ? 0 : 1];
    quarantines&& quarantine.make_room() ? quarantine.add(group, group.charge()) : waiting_.release(group);
  }
  gathered_bytes_ = 0;
}

void SlotQuarantine::drain() {
  close_groups();
  for (Quarantine<SlotGroup>& quarantine : by_size_)
    quarantine.drain([this](const SlotGroup& group) { waiting_.release(group); });
  waiting_.count();
}

}  // namespace secheap::heap
