// A bag's free slots, and giving its idle pages back.
#include "heap/region/diagnosis.h"
#include "heap/slots/bag.h"
#include "quarantine/scrub.h"

namespace secheap::heap {

size_t Bag::take_used(Slot* out, size_t most) {
  const size_t words = (carved() + 63) / 64;
  const size_t step = stride;
  Slot* next = out;
  size_t cursor = cursor_;
  for (const Slot* end = out + most; cursor < words; ++cursor) {
    uint64_t word = bitmaps_[cursor].free;
    if (word == 0) continue;
    char* starts = slot(64 * cursor);
    Record* records = &record(64 * cursor);
    for (; word != 0 && next != end; word &= word - 1) {
      const auto bit = static_cast<unsigned>(std::countr_zero(word));
      *next++ = {starts + bit * step, records + bit};
    }
    bitmaps_[cursor].free = word;
    if (next == end) break;
  }
  const auto taken = static_cast<uint32_t>(next - out);
  cursor_ = cursor < words ? static_cast<uint32_t>(cursor) : 0;
  free_count -= taken;
  in_use += taken;
  purge_at = in_use / 4;
  if (purged_ != 0 && taken != 0) {
    purged_ &= ~bit_range(static_cast<size_t>(out->start - 1 - extent.base) / unit_size(),
                          static_cast<size_t>(next[-1].start + step - 2 - extent.base) / unit_size());
    count_purged_bytes();
  }
  return taken;
}

size_t Bag::take_fresh(Slot* out, size_t most, Random& random) {
  const uint32_t one_in = active_options().over_provision;
  const uint32_t skip_below = one_in == 0 ? 0 : UINT32_MAX / one_in;
  size_t index = carved();
  size_t taken = 0;
  for (; index < slot_count && taken < most; ++index) {
    // Only a bag with guards has absent records here. Reading the others would fault their page in twice.
    if (extent.guarded != 0 && record(index).word.load(std::memory_order_relaxed) == kAbsentBit) continue;
    if (one_in != 0 && random.next() < skip_below) continue;
    bitmaps_[index / 64].unusable &= ~(uint64_t{1} << (index % 64));
    out[taken++] = {slot(index), &record(index)};
  }
  if (is_in_demand) populate(carved(), index);
  carved_.store(static_cast<uint32_t>(index), std::memory_order_relaxed);
  in_use += static_cast<uint32_t>(taken);
  purge_at = in_use / 4;
  return taken;
}

// Pages come cheaper by the dozen. This brings those in which the slots up to `to` end, and some more.
void Bag::populate(size_t from, size_t to) const {
  constexpr size_t kStep = 64 * kKiB;
  const auto boundary = [this](size_t index) {
    const size_t offset = index == 0 ? 0 : align_up(static_cast<size_t>(slot(index) - extent.base), kStep);
    return smaller(offset, size()) / unit_size();
  };
  const size_t begin = boundary(from);
  const size_t end = smaller<size_t>(boundary(to), 64);
  if (begin >= end) return;
  for_each_run(bit_range(begin, end - 1) & ~extent.guarded, [this](size_t unit, size_t length) {
    os::populate(extent.base + unit * unit_size(), length * unit_size());
  });
}

// Only two frees of one block at the same moment can bring a slot here twice.
size_t Bag::report_returned(const SlotGroup& group) const {
  const uint64_t word = bitmaps_[group.word()].free;
  group.only(word).for_each_index(
      [this](size_t index) { report_double_free(block_at(index), Noticed::kAtReuse); });
  return count_bits(group.members & ~word);
}

void Bag::count_purged_bytes() {
  purged_bytes_ =
      static_cast<uint32_t>(smaller(count_bits(purged_) * unit_size(), size_t{free_count} * stride));
}

uint64_t Bag::idle_slots(size_t word, Idle idle) const {
  if (idle == Idle::kWaiting) return waiting(word);
  return bitmaps_[word].free | (idle == Idle::kFreeOrGathered ? bitmaps_[word].gathered : 0);
}

bool Bag::any_in_use(size_t from, size_t to, Idle idle) const {
  for (size_t word = from / 64; from < to; from = 64 * ++word) {
    const uint64_t wanted = bit_range(from % 64, smaller<size_t>(to - 1 - 64 * word, 63));
    if ((~(idle_slots(word, idle) | bitmaps_[word].unusable) & wanted) != 0) return true;
  }
  return false;
}

void Bag::check_unit(size_t unit, Noticed noticed, Idle idle, size_t& checked_to) const {
  if (active_options().check_on_reuse == 0 || (purged_ >> unit & 1) != 0) return;
  size_t from = 0;
  size_t to = 0;
  slots_in_unit(unit, from, to);
  if (from == to || from >= carved()) return;
  // Reading all of a unit of wide slots would fault in pages that their blocks never had.
  const bool reads_all = unit_size() == os::kPageSize && (extent.guarded >> unit & 1) == 0 &&
                         freed_bytes_must_be_zero() && !any_in_use(from, to, idle);
  if (reads_all && is_zero(extent.base + unit * unit_size(), unit_size())) return;
  for (from = larger(from, std::exchange(checked_to, to)); from < to; ++from) {
    if ((idle_slots(from / 64, idle) >> (from % 64) & 1) != 0) check_free_slot(from, noticed);
  }
}

void Bag::check_free_slots(Noticed noticed) const {
  size_t checked_to = 0;
  for (size_t unit = 0; unit < kBagUnits; ++unit) check_unit(unit, noticed, Idle::kFree, checked_to);
}

uint64_t Bag::discard_idle_units(Idle idle) {
  uint64_t units = 0;
  size_t checked_to = 0;
  for (size_t unit = 0; unit < kBagUnits; ++unit) {
    size_t from = 0;
    size_t to = 0;
    slots_in_unit(unit, from, to);
    // Slots that are still to be carved must not be counted as purged.
    if (to > carved() || ((purged_ | extent.guarded) >> unit & 1) != 0 || any_in_use(from, to, idle))
      continue;
    check_unit(unit, Noticed::kAtReuse, idle, checked_to);
    for (; checksums_ != nullptr && from < to; ++from) checksums_[from] = kNoChecksum;
    units |= uint64_t{1} << unit;
  }
  for_each_run(units, [this](size_t unit, size_t length) {
    os::discard(extent.base + unit * unit_size(), length * unit_size());
  });
  return units;
}

void Bag::purge() {
  purged_ |= discard_idle_units(Idle::kFree);
  count_purged_bytes();
}

void Bag::discard_around_gathered() {
  discard_idle_units(Idle::kFreeOrGathered);
  for (size_t word = 0; 64 * word < slot_count; ++word) bitmaps_[word].gathered = 0;
}

void Bag::verify() const {
  size_t free = 0;
  size_t out = 0;
  for (size_t index = 0; index < slot_count; ++index) {
    const Bitmaps& bits = bitmaps_[index / 64];
    const uint64_t bit = uint64_t{1} << (index % 64);
    const uint32_t word = record(index).word.load(std::memory_order_relaxed);
    const bool is_claimed = (word & (kLiveBit | kFreedBit | kClaimedBit)) == (kFreedBit | kClaimedBit);
    if ((bits.unusable & bit) != 0) {
      SECHEAP_REQUIRE((word == 0 || word == kAbsentBit) && ((bits.free | bits.gathered) & bit) == 0);
    } else if ((bits.free & bit) != 0) {
      SECHEAP_REQUIRE((word == 0 || is_claimed) && (bits.gathered & bit) == 0);
      ++free;
    } else {
      SECHEAP_REQUIRE(index < carved() && size_in(word) <= stride - kSlotOverhead);
      SECHEAP_REQUIRE(is_claimed || (bits.gathered & bit) == 0);
      ++out;
    }
  }
  SECHEAP_REQUIRE(free == free_count && out == in_use && purged_bytes_ <= free * stride);
  SECHEAP_REQUIRE(page_map.find(extent.base) == this && page_map.find(extent.base + size() - 1) == this);
}

}  // namespace secheap::heap
