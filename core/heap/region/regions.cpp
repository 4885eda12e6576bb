#include "heap/region/region.h"

#include "config/active.h"
#include "heap/front/heap.h"
#include "os/lock.h"

namespace secheap::heap {
namespace {

using RegionList = List<Region, &Region::region_link>;

constinit os::Mutex region_mutex;
constinit RegionList regions;
constinit std::atomic<size_t> mapped{0};

}  // namespace

void Region::move_contents(const Block& block, char* to, size_t size) {
  std::memcpy(to, block.start, smaller(size, block.size));
}

void enlist(Region& region) {
  const os::Lock lock(region_mutex);
  regions.push_back(&region);
}

void delist(Region& region) {
  const os::Lock lock(region_mutex);
  regions.remove(&region);
}

RegionWalk::RegionWalk() : lock_(region_mutex), first_(regions.first()) {}

void regions_at_fork(os::ForkStep step) { os::hold_across_fork(region_mutex, step); }

void count_mapped(ptrdiff_t bytes) {
  mapped.fetch_add(static_cast<size_t>(bytes), std::memory_order_relaxed);
}
size_t mapped_bytes() { return mapped.load(std::memory_order_relaxed); }

size_t live_bytes() {
  const RegionWalk walk;
  const Owner families = active_options().check_family != 0 ? 4 : 1;
  size_t total = 0;
  for (const Region* region = walk.first(); region != nullptr; region = RegionList::next(region)) {
    for (Owner owner = 0; owner < families; ++owner) {
      Block block = region->next_block(owner, nullptr);
      for (; block.state == BlockState::kLive; block = region->next_block(owner, block.start))
        total += block.size;
    }
  }
  return total;
}

bool owns(const void* address) { return page_map.find(address) != nullptr; }

Block find(const void* address) {
  const Region* region = page_map.find(address);
  return region == nullptr ? Block{} : region->find(address);
}

Block next_block(Owner owner, const void* after) {
  const RegionWalk walk;
  const Region* region = after == nullptr ? walk.first() : page_map.find(after);
  if (after != nullptr && region != nullptr) region = region->part_at(after);
  for (; region != nullptr; region = RegionList::next(region), after = nullptr) {
    const Block block = region->next_block(owner, after);
    if (block.state == BlockState::kLive) return block;
  }
  return {BlockState::kVacant};
}

}  // namespace secheap::heap
