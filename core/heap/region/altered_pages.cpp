#include "heap/region/altered_pages.h"

#include "config/active.h"

namespace secheap::heap {
namespace {

using os::kPageSize;

const Region* altered_part(const Region& region, const Block& block) {
  const Region* part = block.size < kPageSize ? nullptr : region.part_at(block.start);
  return part != nullptr && part->is_altered() ? part : nullptr;
}

}  // namespace

void note_altered_pages(const void* start, size_t size) {
  // Pages that the program may change lie in one block, and so in one region.
  const Region* region = size == 0 ? nullptr : page_map.find(start);
  if (region != nullptr) region = region->part_at(start);
  if (region != nullptr) const_cast<Region*>(region)->mark_altered();
}

// The canaries may share the first and the last page with the block.
void reopen_altered_pages(const Region& region, const Block& block) {
  if (altered_part(region, block) == nullptr) return;
  char* first = align_down(block.start, kPageSize);
  const char* end = align_up(block.start + block.size, kPageSize);
  os::protect(first, static_cast<size_t>(end - first), os::Access::kReadWrite);
}

// Audit mode keeps a freed block's contents. An alias's pages are never used again.
void renew_altered_pages(const Region& region, const Block& block) {
  if (altered_part(region, block) != &region || is_auditing()) return;
  char* first = align_up(block.start, kPageSize);
  const char* end = align_down(block.start + block.size, kPageSize);
  if (first < end) static_cast<void>(os::renew(first, static_cast<size_t>(end - first)));
}

}  // namespace secheap::heap
