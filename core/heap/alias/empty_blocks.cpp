#include "heap/alias/empty_blocks.h"

#include "heap/region/diagnosis.h"
#include "heap/region/disposal.h"

namespace secheap::heap::alias {

Block EmptyStrip::find(const void* address) const {
  // An access just before a block is meant for it.
  const size_t page = smaller(page_of(static_cast<const char*>(address) + kCacheLine), kPages - 1);
  const Entry& entry = entries_[page];
  const BlockState state = entry.state.load(std::memory_order_acquire);
  if (state == BlockState::kVacant) return {state};
  return {state, entry.owner, base_ + page * os::kPageSize, 0, entry.stacks, 1};
}

Block EmptyStrip::next_block(Owner owner, const void* after) const {
  for (size_t page = after == nullptr ? 0 : page_of(after) + 1; page < kPages; ++page) {
    if (entries_[page].state == BlockState::kLive && entries_[page].owner == owner)
      return find(base_ + page * os::kPageSize);
  }
  return {};
}

char* EmptyBlocks::allocate(const Request& request) {
  const os::Lock lock(mutex_);
  if (current_ == nullptr) {
    auto* strip = os::create<EmptyStrip>();
    if (strip == nullptr) return nullptr;
    strip->base_ = single_use_space.take(kSheetSize);
    if (strip->base_ == nullptr) {
      os::destroy(strip);
      return nullptr;
    }
    single_use_space.claim(strip->base_, kSheetSize, strip);
    regions_.enlist(*strip);
    current_ = strip;
  }
  EmptyStrip& strip = *current_;
  const size_t page = strip.next_++;
  if (strip.next_ == EmptyStrip::kPages) current_ = nullptr;
  EmptyStrip::Entry& entry = strip.entries_[page];
  entry.owner = request.owner;
  entry.stacks.allocated = request.allocated_at;
  entry.state.store(BlockState::kLive, std::memory_order_release);
  return strip.base_ + page * os::kPageSize;
}

void EmptyBlocks::retire(EmptyStrip& strip, const Block& block, Retirement retirement) {
  const os::Lock lock(mutex_);
  EmptyStrip::Entry& entry = strip.entries_[strip.page_of(block.start)];
  if (entry.state.exchange(BlockState::kFreed) != BlockState::kLive)
    return report_double_free(block, Noticed::kAtFree);
  entry.stacks.freed = retirement.freed_at;
  if (++strip.freed_ < EmptyStrip::kPages - 1) return;
  regions_.delist(strip);
  single_use_space.disclaim(strip.base_, kSheetSize);
  single_use_space.retire(strip.base_, kSheetSize);
  dispose_of(strip);
}

}  // namespace secheap::heap::alias
