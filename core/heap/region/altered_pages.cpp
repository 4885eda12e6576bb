#include "heap/region/altered_pages.h"

#include <utility>

#include "config/active.h"
#include "os/platform.h"

namespace secheap::heap {
namespace {

// The pages of a block that no other block lies on.
std::pair<char*, size_t> own_pages_of(const Region& region, const Block& block) {
  if (!block.has_canaries()) return {};
  const size_t shared = region.has(Region::kSlots) ? kPageSize - 1 : 0;
  char* first = align_down(block.start + shared, kPageSize);
  const char* end = align_up(block.start + block.room - shared, kPageSize);
  return {first, first < end ? static_cast<size_t>(end - first) : 0};
}

}  // namespace

void note_altered_pages(const void* start, size_t size) {
  // Pages that the program may change lie in one block, and so in one region.
  if (Region* region = size == 0 ? nullptr : region_at(start)) region->mark_altered();
}

void note_replaced_pages(const void* start, size_t size) {
  Region* region = size == 0 ? nullptr : region_at(start);
  if (region == nullptr) return;
  region->mark_replaced();
  // The canary goes with the block's last page, and must not be missed then.
  const Block block = region->find(start);
  if (block.is_live() && address_of(start) + align_up(size, kPageSize) > address_of(block.start + block.size))
    region->mark_reported(block);
}

// glibc maps large blocks alone, so a program may leave any protection on one, by calls that SecHeap cannot
// see.
bool reopen_altered_pages(Region& region, const Block& block) {
  constexpr size_t kMappedByGlibc = 128 * kKiB;
  const bool may_be_altered_unnoticed =
      !os::kIsWindows && block.room >= kMappedByGlibc && region.has(Region::kKeepsFreedOpen);
  if (!region.is_altered() && !may_be_altered_unnoticed) return true;
  const auto [start, size] = own_pages_of(region, block);
  if (size == 0 || os::protect(start, size, os::Access::kReadWrite)) return true;
  region.mark_replaced();
  return false;
}

// Audit mode keeps a freed block's contents where it can. An alias's pages are never used again.
bool renew_altered_pages(const Region& region, const Block& block) {
  if (!region.is_altered()) return true;
  const auto [start, size] = own_pages_of(region, block);
  const bool keeps_pages =
      region.has(Region::kAliased) || (violation_policy().keeps_freed_contents && !region.is_replaced());
  return size == 0 ||
         (keeps_pages ? os::protect(start, size, os::Access::kReadWrite) : os::renew(start, size));
}

bool reopen_faulting_page(const Block& block, const void* address) {
  char* page = align_down(static_cast<const char*>(address), kPageSize);
  if (page + kPageSize < block.start || page >= block.start + block.room) return false;
  region_at(block.start)->mark_altered();
  const bool holds_nothing = block.state == BlockState::kFreed && page >= block.start &&
                             page + kPageSize <= block.start + block.size;
  return (!holds_nothing && os::unguard(page, kPageSize)) || os::renew(page, kPageSize);
}

}  // namespace secheap::heap
