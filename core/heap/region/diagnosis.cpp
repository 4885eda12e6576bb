#include "heap/region/diagnosis.h"

#include "config/active.h"
#include "heap/region/canary.h"
#include "heap/region/chunk.h"
#include "heap/region/region.h"
#include "heap/region/single_use_space.h"
#include "os/pages.h"
#include "quarantine/poison.h"
#include "report/report.h"
#include "report/verdict.h"

namespace secheap::heap {
namespace {

Violation about(const Block& block, Kind kind, Noticed noticed, const void* address,
                bool is_confined = false) {
  const bool known = block.is_live() || (block.state == BlockState::kFreed && block.room != 0);
  Violation violation = known ? Violation{kind, noticed, address, block.start, block.size, block.stacks}
                              : Violation{kind, noticed, address};
  violation.is_confined = is_confined;
  return violation;
}

// The least room that any heap gives a block of this size.
size_t least_room_for(size_t size) { return align_up(size + kSlotOverhead, kMinAlignment) - 1; }

Violation use_after_free(const Block& block, Noticed noticed, const void* address, bool is_confined,
                         bool is_write) {
  Violation violation = about(block, Kind::kUseAfterFree, noticed, address, is_confined);
  // A write that faults in a rehearsal is one that enforcement finds only later, by the block's stacks.
  const bool is_found_late =
      noticed == Noticed::kAtAccess && violation_policy().action == OnViolation::kRehearse;
  violation.lacks_mitigation =
      is_confined && !block.stacks.is_still_delayed() && (!is_write || is_found_late);
  return violation;
}

// Inverted, or a sweep would take them for the program's pointers. A newer one may take an older one's place.
constinit std::atomic<uintptr_t> postponed[1021] = {};

bool is_in_slot(const Block& block) {
  const Region* region = page_map.find(block.start);
  return region != nullptr && region->has(Region::kSlots);
}

// Another thread may be freeing the block, so these only ever refine a report that is due anyway. They read
// bags alone, whose pages stay accessible.
bool looks_overflowed(const Block& block) {
  return block.is_live() && active_options().canaries != 0 && is_in_slot(block) &&
         peek(block.start + block.size) != block.canary;
}

// The nearest live block that ends before the address, or starts after it, within a chunk's length.
Block nearest_live(const char* address, bool backwards) {
  for (const char* at = address; static_cast<size_t>(backwards ? address - at : at - address) < kChunkSize;) {
    const Block block = find(at);
    if (block.state == BlockState::kForeign) break;
    if (block.is_live() && (block.start <= address) == backwards) return block;
    at += backwards ? -ptrdiff_t{kMinAlignment} : ptrdiff_t{kMinAlignment};
  }
  return {BlockState::kVacant};
}

// A long overflow tramples the blocks in its way. It began at the last one, going back, whose front is whole.
Block origin_of_overflow(Block block) {
  while (looks_overflowed(block) && !Canary(block).front_is_whole()) {
    const Block before = nearest_live(block.start - 2, true);
    if (!looks_overflowed(before)) break;
    block = before;
  }
  return block;
}

// The live block whose overflow runs up to the byte before `block`, if there is one.
Block overflowing_into(const Block& block) {
  if (const Region* region = region_at(block.start)) {
    if (const Block sharer = region->overflowing_into(block); sharer.is_live()) return sharer;
  }
  if (!is_in_slot(block) || (block.is_live() && peek(block.start - 1) == 0)) return {};
  const Block next_to_it = find(block.start - 2);
  if (next_to_it.is_live()) return looks_overflowed(next_to_it) ? origin_of_overflow(next_to_it) : Block{};
  const Block before = nearest_live(block.start - 2, true);
  return looks_overflowed(before) ? origin_of_overflow(before) : Block{};
}

Kind kind_outside(bool is_write, bool before_block) {
  if (!is_write) return Kind::kOverRead;
  return before_block ? Kind::kUnderflow : Kind::kOverflow;
}

// The byte after a slot's room is the next slot's front canary, the top byte of its poison, or zero.
bool runs_into_next_slot(const Region& region, const Block& block) {
  const char* front = block.start + block.room;
  if (region.has(Region::kSlots)) {
    const Block next = find(front + 1);
    // The next block's holder may be at work on it, and then the record changes too.
    if (next.is_live_at(front + 1) && !Canary(next).front_is_whole()) {
      const Block again = find(front + 1);
      if (again.is_live_at(front + 1) && again.canary == next.canary && !Canary(next).front_is_whole())
        return true;
    }
    if (next.is_live_at(front + 1)) return false;
    const auto poison = static_cast<uint8_t>(std::rotl(poison_for(next.start, next.size), 8));
    if (next.state == BlockState::kFreed && peek(front) == poison) return false;
  }
  // Without a record to go by: no canary is ASCII, and a run of equal bytes is no accident.
  const uint8_t byte = peek(front);
  return byte != 0 && (byte < kCanaryMark || byte == peek(front - 1));
}

}  // namespace

void mark_reported(const Block& block) {
  const RegionReader reader;
  if (Region* region = region_at(block.start)) region->mark_reported(block);
}

void report_double_free(const Block& block, Noticed noticed) {
  report(about(block, Kind::kDoubleFree, noticed, block.start));
}

bool check_pointer(const Block& block, const void* pointer, Noticed noticed) {
  if (block.is_live() && block.start == pointer) return true;
  const Violation violation =
      about(block, block.start == pointer ? Kind::kDoubleFree : Kind::kInvalidFree, noticed, pointer);
  report(block.is_live() ? violation : refine_invalid_free(violation));
  return false;
}

bool check_canaries(const Block& block, Noticed noticed) {
  const Canary canary(block);
  // Where any report ends the process, this mark means that the program has mapped over the canary.
  if (block.reported && !violation_policy().may_carry_on) return true;
  if (active_options().canaries == 0 || !block.has_canaries() || canary.is_whole()) return true;
  const bool is_confined = overflow_is_confined(block);
  // A tolerated overflow is no cover for a longer one.
  if (block.reported && (violation_policy().never_stops || is_confined)) return false;
  const RegionReader reader;
  const Block culprit = canary.front_is_whole() ? Block{} : overflowing_into(block);
  if (culprit.is_live()) {
    if (culprit.reported && violation_policy().never_stops) return false;
    mark_reported(culprit);
    report(about(culprit, Kind::kOverflow, Noticed::kAtNeighbourFree, culprit.start + culprit.size));
  } else if (const char* damage = canary.first_damage_behind()) {
    Violation violation = about(block, Kind::kOverflow, noticed, damage, is_confined);
    // A rehearsal's block may have more room than enforcement would give it.
    violation.lacks_mitigation = is_confined && !block.stacks.is_padded() && !canary.end_is_whole() &&
                                 block.room > least_room_for(block.size);
    report(violation);
  } else {
    report(about(block, Kind::kUnderflow, noticed, block.start - 1));
  }
  return false;
}

Violation late_overflow(const Block& block, Noticed noticed) {
  return about(block, Kind::kOverflow, noticed, block.start + block.size, overflow_is_confined(block));
}

bool postpone_overflow(const Block& block) {
  if (!violation_policy().may_carry_on || !block.is_live() ||
      !may_be_tolerated_later(late_overflow(block, Noticed::kAtNeighbourFree)))
    return false;
  postponed[(address_of(block.start) / kMinAlignment) % std::size(postponed)] = ~address_of(block.start);
  return true;
}

void report_postponed_overflows() {
  if (!violation_policy().may_carry_on) return;
  const RegionReader reader;
  for (const std::atomic<uintptr_t>& entry : postponed) {
    const char* start = pointer_to(~entry.load());
    const Block block = entry == 0 ? Block{} : find(start);
    if (block.is_live_at(start) && !block.reported && peek(start + block.size) != block.canary)
      report(late_overflow(block, Noticed::kAtExit));
  }
}

Violation write_to_freed(const Block& block, const char* written, Noticed noticed) {
  const RegionReader reader;
  const Block culprit = written < block.start ? overflowing_into(block) : Block{};
  if (culprit.is_live()) return about(culprit, Kind::kOverflow, noticed, culprit.start + culprit.size);
  return about(block, Kind::kUseAfterFree, noticed, written, true);
}

Violation diagnose_fault(const void* address, bool is_write) {
  const auto* byte = static_cast<const char*>(address);
  const RegionReader reader;
  const Region* region = region_at(address);
  Block block = region == nullptr ? Block{} : region->running_into(byte, is_write);
  if (!block.is_live()) block = find(address);
  if (block.state == BlockState::kFreed) {
    // A vector load may begin a little before the block.
    const bool closes_blocks = region == nullptr || !region->has(Region::kKeepsFreedOpen);
    const bool is_own_page =
        closes_blocks &&
        is_within_room(block, larger<const char*>(byte, smaller<const char*>(block.start, byte + kCacheLine)),
                       1);
    return use_after_free(block, Noticed::kAtAccess, address, is_own_page, is_write);
  }
  if (!block.is_live()) {
    // A run of accesses meets a guard page at its near end.
    const bool descending = address_of(address) % kPageSize >= kPageSize - 256;
    block = nearest_live(byte, !descending);
    if (!block.is_live()) block = nearest_live(byte, descending);
    if (is_write && block.start < byte) block = origin_of_overflow(block);
  }
  return about(block, kind_outside(is_write, block.is_live() && byte < block.start), Noticed::kAtAccess,
               address);
}

Violation diagnose_copy(const char* address, size_t size, bool is_write) {
  const RegionReader reader;
  Block block = find(address);
  const bool inside = block.start != nullptr && address >= block.start && address <= block.start + block.size;
  if (!inside || block.state == BlockState::kVacant) {
    // The copy begins between blocks. If it runs into a live one, it was meant for that.
    const Block next = nearest_live(address, false);
    if (next.is_live() && static_cast<size_t>(next.start - address) <= size) block = next;
  }
  const bool is_confined = is_within_room(block, address, size);
  if (block.state == BlockState::kFreed)
    return use_after_free(block, Noticed::kAtCopy, address, is_confined, is_write);
  if (!block.is_live()) block = nearest_live(address, true);
  const bool before = block.is_live() && address < block.start;
  const char* first_bad =
      before || !block.is_live() ? address : larger<const char*>(address, block.start + block.size);
  Violation violation =
      about(block, kind_outside(is_write, before), Noticed::kAtCopy, first_bad, is_confined);
  const size_t offset = address_of(address) - address_of(block.start);
  const size_t padded = block.size + padding_for(block.size);
  violation.lacks_mitigation = block.is_live() && !block.stacks.is_padded() && offset <= block.size &&
                               size <= padded - offset && offset + size > least_room_for(block.size);
  return violation;
}

bool overflow_is_confined(const Block& block) {
  const RegionReader reader;
  const Region* region = region_at(block.start);
  const Canary canary(block);
  if (region == nullptr || !canary.front_is_whole()) return false;
  const char* end = block.start + block.room;
  // A slot's room ends one byte before a multiple of 16, and so before the end of its page.
  if (address_of(end) % kPageSize != 0) return canary.end_is_whole() || !runs_into_next_slot(*region, block);
  if (canary.end_is_whole()) return true;
  // Only a span has no closed page behind it.
  return region->has(Region::kKeepsFreedOpen) ? peek(end - 1) == 0 : active_options().guard_pages != 0;
}

bool is_within_room(const Block& block, const char* start, size_t size) {
  // Such a block's record is gone, and its addresses stay unused.
  if (block.state == BlockState::kFreed && block.room == 0)
    return size <= kAliasChunkSize - address_of(start) % kAliasChunkSize;
  const size_t offset = address_of(start) - address_of(block.start);
  return (block.state == BlockState::kFreed || block.has_canaries()) && offset < block.room &&
         size <= block.room - offset;
}

bool contain_use_after_free(const Block& block, const char* start, size_t size, bool is_write) {
  if (block.stacks.is_still_delayed()) return true;
  const RegionReader reader;
  Region* region = region_at(start);
  const bool is_open = region != nullptr && region->has(Region::kKeepsFreedOpen);
  if (region != nullptr && (is_write || !is_open)) region->leak(block);
  for (char* page = align_down(start, kPageSize); !is_open && page < start + size; page += kPageSize) {
    if (region != nullptr && region->has_own_pages(block)) {
      if (!open_faulting_page(page)) return false;
    } else {
      // An alias's slot may serve another block by now.
      single_use_space.note_opened(page);
      if (!os::open_blank_page(page)) return false;
    }
  }
  return true;
}

bool open_faulting_page(const void* address) {
  char* page = align_down(static_cast<const char*>(address), kPageSize);
  single_use_space.note_opened(page);
  return os::unguard(page, kPageSize) || os::renew(page, kPageSize);
}

}  // namespace secheap::heap
