#include "heap/region/altered_pages.h"

#include "config/active.h"

namespace secheap::heap {
namespace {

using os::kPageSize;

bool may_be_altered(const Region& region, const Block& block) {
  return block.size >= kPageSize && region.is_altered();
}

}  // namespace

void note_altered_pages(const void* start, size_t size) {
  // Pages that the program may change lie in one block, and so in one region.
  if (Region* region = size == 0 ? nullptr : region_at(start)) region->mark_altered();
}

// The canaries may share the first and the last page with the block.
void reopen_altered_pages(const Region& region, const Block& block) {
  if (!may_be_altered(region, block)) return;
  char* first = align_down(block.start, kPageSize);
  const char* end = align_up(block.start + block.size, kPageSize);
  os::protect(first, static_cast<size_t>(end - first), os::Access::kReadWrite);
}

// Audit mode keeps a freed block's contents. Single-use pages are never used again.
void renew_altered_pages(const Region& region, const Block& block) {
  if (!may_be_altered(region, block) || page_map.find(block.start) != &region || keeps_freed_contents())
    return;
  char* first = align_up(block.start, kPageSize);
  const char* end = align_down(block.start + block.size, kPageSize);
  if (first < end) static_cast<void>(os::renew(first, static_cast<size_t>(end - first)));
}

}  // namespace secheap::heap
