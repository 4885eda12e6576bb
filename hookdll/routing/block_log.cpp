#include "routing/block_log.h"

#include <algorithm>
#include <utility>

#include "heap/front/heap.h"
#include "heap/region/region.h"
#include "os/lock.h"
#include "os/windows/ntdll.h"

namespace secheap::hook {
namespace {

Block next_in(const heap::Region* region, Owner owner, const void* after) {
  return region != nullptr ? region->next_block(owner, after) : Block{};
}

}  // namespace

void BlockLog::start() {
  is_kept_ = true;
  added_ = sorted_ = prune_at_ = 0;
  for (std::atomic<uint32_t>& granule : recent_) granule.store(0, std::memory_order_relaxed);
}

bool BlockLog::add_slowly(const void* block, Owner owner) {
  const os::Lock lock(mutex_);
  is_kept_ = is_kept_ && addresses_.make_room();
  if (!is_kept_) return false;
  addresses_.push(block);
  added_ = smaller(added_, kFewAllocations) + 1;
  if (!is_coarse()) return true;
  recent_[granule_of(block) % kRecent].store(granule_of(block), std::memory_order_relaxed);
  if (addresses_.size() > prune_at_) prune(owner);
  return true;
}

void BlockLog::sort() {
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order)
  std::sort(addresses_.begin(), addresses_.end());
  const void** end = std::unique(addresses_.begin(), addresses_.end(), [this](const void* a, const void* b) {
    return is_coarse() ? granule_of(a) == granule_of(b) : a == b;
  });
  sorted_ = static_cast<size_t>(end - addresses_.begin());
  addresses_.truncate(sorted_);
}

// Forgets the regions that the heap has left, so that the log's size goes by its live blocks.
void BlockLog::prune(Owner owner) {
  sort();
  if (sorted_ > larger(prune_at_ / 2, kFewAllocations / 4)) {
    // A thread that has just found its granule recent has marked its block live, which must now be seen.
    FlushProcessWriteBuffers();
    const heap::RegionReader reader;
    const heap::Region* searched = nullptr;
    bool is_used = false;
    sorted_ = 0;
    for (const void* address : addresses_) {
      if (const heap::Region* region = heap::region_at(address); std::exchange(searched, region) != region)
        is_used = next_in(region, owner, nullptr).state == BlockState::kLive;
      if (is_used || is_recent(address)) addresses_[sorted_++] = address;
    }
    addresses_.truncate(sorted_);
  }
  prune_at_ = larger(2 * sorted_, kFewAllocations / 2);
}

// A walk need not show the blocks that come after it has begun.
Block BlockLog::next_block(Owner owner, const void* after) {
  const os::Lock lock(mutex_);
  if (!is_kept_) return heap::next_block(owner, after);
  if (after == nullptr || sorted_ == 0) sort();
  // Another heap's threads may be freeing what now lies at a logged address.
  const heap::RegionReader reader;
  const heap::Region* searched = is_coarse() && after != nullptr ? heap::region_at(after) : nullptr;
  if (const Block block = next_in(searched, owner, after); block.state == BlockState::kLive) return block;
  const void** end = addresses_.begin() + sorted_;
  for (const void** next = std::upper_bound(addresses_.begin(), end, after); next != end; ++next) {
    if (!is_coarse()) {
      if (const Block block = heap::find(*next); block.is_live_at(*next) && block.owner == owner)
        return block;
    } else if (const heap::Region* region = heap::region_at(*next);
               std::exchange(searched, region) != region) {
      if (const Block block = next_in(region, owner, nullptr); block.state == BlockState::kLive) return block;
    }
  }
  return {BlockState::kVacant};
}

void BlockLog::deallocate_all(Owner owner) {
  // The walk is a step ahead, because freeing a block may take its region away.
  for (Block block = next_block(owner, nullptr); block.state == BlockState::kLive;) {
    const Block next = next_block(owner, block.start);
    heap::deallocate(block.start, owner);
    block = next;
  }
  is_kept_ = false;
  addresses_.dispose();
}

}  // namespace secheap::hook
