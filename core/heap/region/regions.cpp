#include "heap/region/regions.h"

#include "heap/region/region.h"

namespace secheap::heap {
namespace {

constinit std::atomic<size_t> region_readers{0};
constinit std::atomic<Region*> deferred_regions{nullptr};

void defer_disposal(Region& region) {
  region.region_link.next = deferred_regions.load();
  while (!deferred_regions.compare_exchange_weak(region.region_link.next, &region)) {
  }
}

}  // namespace

Block Regions::next_block(Owner owner, const void* after) {
  const os::Lock lock(mutex_);
  const Region* region = after == nullptr ? list_.first() : region_at(after);
  for (; region != nullptr; region = region->region_link.next, after = nullptr) {
    const Block block = region->next_block(owner, after);
    if (block.is_live()) return block;
  }
  return {BlockState::kVacant};
}

void dispose_of(Region& region) {
  region.region_link.next = deferred_regions.exchange(nullptr);
  // A reader that comes after this look finds none of these in the page map.
  arch::full_fence();
  const bool is_read = region_readers.load() != 0;
  for (Region *item = &region, *next = nullptr; item != nullptr; item = next) {
    next = item->region_link.next;
    is_read ? defer_disposal(*item) : item->dispose();
  }
}

RegionReader::RegionReader() { region_readers.fetch_add(1); }
RegionReader::~RegionReader() { region_readers.fetch_sub(1); }

void disposal_at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kInChild && os::fork_takes_locks) region_readers = 0;
}

}  // namespace secheap::heap
