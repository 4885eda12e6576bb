#include "heap/region/containment.h"

#include "config/active.h"
#include "heap/region/canary.h"
#include "heap/region/disposal.h"
#include "heap/region/single_use_space.h"
#include "os/views.h"

namespace secheap::heap {
namespace {

using os::kPageSize;

// The byte after a slot's room is the next slot's front canary, or else zero.
bool runs_into_next_slot(const Block& block, RegionKind kind) {
  const char* front = block.start + block.room;
  if (kind == RegionKind::kBag) {
    const Block next = find(front + 1);
    // Its holder may be at work on it, and then the record changes too.
    if (next.is_live_at(front + 1) && !Canary(next).front_is_whole()) {
      const Block again = find(front + 1);
      if (again.is_live_at(front + 1) && again.canary == next.canary && !Canary(next).front_is_whole())
        return true;
    }
    if (next.is_live_at(front + 1)) return false;
  }
  // Without a record to go by: no canary is ASCII, and a run of equal bytes is no accident.
  const uint8_t byte = peek(front);
  return byte != 0 && (byte < kCanaryMark || byte == peek(front - 1));
}

}  // namespace

bool overflow_is_confined(const Block& block) {
  const RegionReader reader;
  const Region* region = region_at(block.start);
  const Canary canary(block);
  if (region == nullptr || !canary.front_is_whole()) return false;
  const char* end = block.start + block.room;
  // A slot's room ends one byte before a multiple of 16, and so before the end of its page.
  if (address_of(end) % kPageSize != 0)
    return canary.end_is_whole() || !runs_into_next_slot(block, region->kind());
  if (canary.end_is_whole()) return true;
  // All but spans have a closed page behind them.
  return region->kind() == RegionKind::kSpans ? peek(end - 1) == 0 : active_options().guard_pages != 0;
}

bool is_within_room(const Block& block, const char* start, size_t size) {
  if (block.state == BlockState::kFreed &&
      block.room == 0)  // Its record is gone, and its addresses stay unused.
    return size <= kAliasChunkSize - address_of(start) % kAliasChunkSize;
  const size_t offset = address_of(start) - address_of(block.start);
  return (block.state == BlockState::kFreed || block.has_canaries()) && offset < block.room &&
         size <= block.room - offset;
}

bool contain_use_after_free(const Block& block, const char* start, size_t size, bool is_write) {
  const RegionReader reader;
  Region* region = region_at(start);
  const RegionKind kind = region == nullptr ? RegionKind::kAliasChunk : region->kind();
  const bool is_open = kind == RegionKind::kBag || kind == RegionKind::kSpans;
  if (region != nullptr && (is_write || !is_open)) region->leak(block);
  for (char* page = align_down(start, kPageSize); !is_open && page < start + size; page += kPageSize) {
    if (kind == RegionKind::kHugeBlock) {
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
