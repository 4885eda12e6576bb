#include "heap/region/regions.h"

#include "heap/region/region.h"

namespace secheap::heap {
namespace {

class Disposal {
 public:
  void dispose_of(Region& region) {
    Region* list = deferred_.exchange(nullptr);
    region.region_link.next = list;
    // A reader that comes after this look finds none of these in the page map.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    const bool is_read = readers.load() != 0;
    for (Region *item = &region, *next = nullptr; item != nullptr; item = next) {
      next = item->region_link.next;
      is_read ? defer(*item) : item->dispose();
    }
  }

  std::atomic<size_t> readers{0};

 private:
  void defer(Region& region) {
    region.region_link.next = deferred_.load();
    while (!deferred_.compare_exchange_weak(region.region_link.next, &region)) {
    }
  }

  std::atomic<Region*> deferred_{nullptr};
};

constinit Disposal disposal;

}  // namespace

void Regions::add(Region& region) {
  const os::Lock lock(mutex_);
  list_.push_back(&region);
}

void Regions::remove(Region& region) {
  const os::Lock lock(mutex_);
  list_.remove(&region);
}

Block Regions::next_block(Owner owner, const void* after) {
  const os::Lock lock(mutex_);
  const Region* region = after == nullptr ? list_.first() : region_at(after);
  for (; region != nullptr; region = region->region_link.next, after = nullptr) {
    const Block block = region->next_block(owner, after);
    if (block.is_live()) return block;
  }
  return {BlockState::kVacant};
}

void dispose_of(Region& region) { disposal.dispose_of(region); }

RegionReader::RegionReader() { disposal.readers.fetch_add(1); }
RegionReader::~RegionReader() { disposal.readers.fetch_sub(1); }

void disposal_at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kInChild && os::fork_takes_locks) disposal.readers = 0;
}

}  // namespace secheap::heap
