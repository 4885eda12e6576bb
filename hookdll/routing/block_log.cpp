#include "routing/block_log.h"

#include <algorithm>

#include "heap/front/heap.h"
#include "heap/region/disposal.h"
#include "os/lock.h"

namespace secheap::hook {
namespace {

constexpr size_t kFewAllocations = 4096;
// The whole heap may grow a thousandfold after a log was dropped, so only a few are.
constexpr size_t kMostDropped = 32;

constinit std::atomic<size_t> dropped_logs{0};

// Another heap's threads may be freeing what now lies there.
Block live_block_at(const void* address, Owner owner) {
  const heap::RegionReader reader;
  const Block block = heap::find(address);
  return block.is_live_at(address) && block.owner == owner ? block : Block{};
}

}  // namespace

void BlockLog::start() {
  is_kept_ = true;
  allocations_ = sorted_ = 0;
}

bool BlockLog::add(const void* block, Owner owner) {
  const os::Lock lock(mutex_);
  if (!is_kept_) return false;
  const bool has_paid = ++allocations_ > kFewAllocations + heap::mapped_bytes() / kKiB;
  if (blocks_.size() > kFewAllocations + 2 * sorted_) tidy(owner);
  if ((has_paid && dropped_logs < kMostDropped) || !blocks_.make_room()) {
    drop();
    return false;
  }
  blocks_.push(block);
  return true;
}

void BlockLog::drop() {
  ++dropped_logs;
  was_dropped_ = true;
  is_kept_ = false;
  blocks_.dispose();
}

void BlockLog::tidy(Owner owner) {
  const void** end = std::remove_if(blocks_.begin(), blocks_.end(), [owner](const void* address) {
    return live_block_at(address, owner).state != BlockState::kLive;
  });
  std::sort(blocks_.begin(), end);  // NOLINT(bugprone-nondeterministic-pointer-iteration-order)
  sorted_ = static_cast<size_t>(std::unique(blocks_.begin(), end) - blocks_.begin());
  blocks_.truncate(sorted_);
}

// A walk need not show the blocks that come after it has begun.
Block BlockLog::next_block(Owner owner, const void* after) {
  const os::Lock lock(mutex_);
  if (!is_kept_) return heap::next_block(owner, after);
  if (after == nullptr || sorted_ == 0) tidy(owner);
  const void** end = blocks_.begin() + sorted_;
  for (const void** next = std::upper_bound(blocks_.begin(), end, after); next != end; ++next) {
    if (const Block block = live_block_at(*next, owner); block.state == BlockState::kLive) return block;
  }
  return {BlockState::kVacant};
}

void BlockLog::deallocate_all(Owner owner) {
  if (std::exchange(was_dropped_, false)) --dropped_logs;
  if (!std::exchange(is_kept_, false)) return heap::deallocate_all(owner);
  for (const void* address : blocks_) {
    if (const Block block = live_block_at(address, owner); block.state == BlockState::kLive)
      heap::deallocate(block.start, owner);
  }
  blocks_.dispose();
}

}  // namespace secheap::hook
