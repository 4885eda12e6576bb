#include "heap/region/regions.h"

namespace secheap::heap {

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
    if (block.state == BlockState::kLive) return block;
  }
  return {BlockState::kVacant};
}

}  // namespace secheap::heap
