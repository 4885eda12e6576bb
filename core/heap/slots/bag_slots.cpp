// A bag's stock of free slots, and giving its idle pages back.
#include "heap/slots/bag.h"
#include "quarantine/scrub.h"

namespace secheap::heap {

size_t Bag::take_used(SlotRef* out, size_t most) {
  const size_t wanted = smaller<size_t>(most, free_count);
  const size_t words = (carved_.load(std::memory_order_relaxed) + size_t{63}) / 64;
  size_t cursor = cursor_;
  for (size_t taken = 0; taken < wanted;) {
    while (bitmaps_[cursor].free == 0) cursor = cursor + 1 == words ? 0 : cursor + 1;
    uint64_t word = bitmaps_[cursor].free;
    for (; word != 0 && taken < wanted; word &= word - 1) {
      out[taken++] = ref(64 * cursor + static_cast<size_t>(std::countr_zero(word)));
    }
    bitmaps_[cursor].free = word;
  }
  cursor_ = static_cast<uint32_t>(cursor);
  free_count -= static_cast<uint32_t>(wanted);
  in_use += static_cast<uint32_t>(wanted);
  purge_at = in_use / 4;
  if (purged_ != 0) {
    for (size_t at = 0; at < wanted; ++at) {
      const auto offset = static_cast<size_t>(slot(out[at].index()) - 1 - place.base);
      purged_ &= ~bit_range(offset / unit_size(), (offset + stride - 1) / unit_size());
    }
  }
  count_purged_bytes();
  return wanted;
}

size_t Bag::take_fresh(SlotRef* out, size_t most, Random& random) {
  const uint32_t one_in = active_options().over_provision;
  const uint32_t skip_below = one_in == 0 ? 0 : UINT32_MAX / one_in;
  size_t index = carved_.load(std::memory_order_relaxed);
  size_t taken = 0;
  for (; index < slot_count && taken < most; ++index) {
    if (record(index).word.load(std::memory_order_relaxed) == kAbsentBit) continue;
    if (one_in != 0 && random.next() < skip_below) continue;
    set_out_of_use(index, false);
    out[taken++] = ref(index);
  }
  carved_.store(static_cast<uint32_t>(index), std::memory_order_relaxed);
  in_use += static_cast<uint32_t>(taken);
  purge_at = in_use / 4;
  return taken;
}

void Bag::lend(size_t index) {
  // One that was never used has no pages to give. One that is live was freed by two threads at once.
  if ((record(index).word.load(std::memory_order_relaxed) & kFreedBit) == 0) return;
  check_free_slot(index, Noticed::kAtReuse);
  set_out_of_use(index, true);
  has_loans = true;
}

void Bag::end_loan(size_t index) { set_out_of_use(index, false); }

void Bag::count_purged_bytes() {
  const size_t bytes = purged_ == 0 ? 0 : static_cast<size_t>(std::popcount(purged_)) * unit_size();
  purged_bytes_ = static_cast<uint32_t>(smaller(bytes, size_t{free_count} * stride));
}

bool Bag::any_in_use(size_t from, size_t to) const {
  for (size_t word = from / 64; from < to; from = 64 * ++word) {
    const uint64_t wanted = bit_range(from % 64, smaller<size_t>(to - 1 - 64 * word, 63));
    if ((~(bitmaps_[word].free | bitmaps_[word].out_of_use) & wanted) != 0) return true;
  }
  return false;
}

void Bag::check_unit(size_t unit, Noticed noticed) {
  if (active_options().check_on_reuse == 0 || (purged_ >> unit & 1) != 0) return;
  size_t from = 0;
  size_t to = 0;
  slots_in_unit(unit, from, to);
  if (from == to || from >= carved_.load(std::memory_order_relaxed)) return;
  const bool readable = (place.guarded >> unit & 1) == 0 && !any_in_use(from, to);
  if (readable && freed_bytes_must_be_zero() && is_zero(place.base + unit * unit_size(), unit_size())) return;
  for (; from < to; ++from) {
    if (is_free(from)) check_free_slot(from, noticed);
  }
}

void Bag::check_free_slots(Noticed noticed) {
  for (size_t unit = 0; unit < kBagUnits; ++unit) check_unit(unit, noticed);
}

uint64_t Bag::discard_idle_units() {
  uint64_t idle = 0;
  for (size_t unit = 0; unit < kBagUnits; ++unit) {
    size_t from = 0;
    size_t to = 0;
    slots_in_unit(unit, from, to);
    // Slots that are still to be carved must not be counted as purged.
    const bool carved = to <= carved_.load(std::memory_order_relaxed);
    if (!carved || ((purged_ | place.guarded) >> unit & 1) != 0 || any_in_use(from, to)) continue;
    check_unit(unit, Noticed::kAtReuse);
    for (; notes_ != nullptr && from < to; ++from) notes_[from].checksum = kNoChecksum;
    idle |= uint64_t{1} << unit;
  }
  for (uint64_t rest = idle; rest != 0;) {
    const auto from = static_cast<size_t>(std::countr_zero(rest));
    const auto length = static_cast<size_t>(std::countr_one(rest >> from));
    os::discard(place.base + from * unit_size(), length * unit_size());
    rest &= ~bit_range(from, from + length - 1);
  }
  return idle;
}

void Bag::purge() {
  purged_ |= discard_idle_units();
  count_purged_bytes();
}

}  // namespace secheap::heap
