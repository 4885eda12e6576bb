#include "heap/huge/huge_block.h"

#include "heap/region/canary.h"
#include "heap/region/guards.h"
#include "heap/region/mapping_budget.h"
#include "heap/region/single_use_space.h"
#include "os/placement.h"
#include "os/system.h"
#include "os/zero.h"

namespace secheap::heap {

using os::kPageSize;

Block HugeBlock::find(const void* /*address*/) const {
  const bool live = live_.load(std::memory_order_acquire);
  return {live ? BlockState::kLive : BlockState::kFreed,
          owner_,
          start_,
          size_.load(std::memory_order_relaxed),
          stacks_,
          static_cast<size_t>(body_end_ - start_),
          canary_,
          reported_.load(std::memory_order_relaxed)};
}

bool HugeBlock::reserve() {
  if (mapping_budget.serves_aliases()) {
    const size_t chunks = align_up(reserved_, kAliasChunkSize);
    base_ = single_use_space.take(chunks);
    is_single_use_ = base_ != nullptr;
    if (is_single_use_) reserved_ = chunks;
  }
  if (!is_single_use_ && !mapping_budget.serves_aliases())
    base_ = os::reserve_in(os::Zone::kHugeBlocks, reserved_);
  return base_ != nullptr;
}

// With light guards the whole reservation is one writable mapping, which the kernel merges with its
// neighbours.
bool HugeBlock::open_body() {
  const auto lead = static_cast<size_t>(body() - base_);
  const size_t trail = reserved_ - lead - body_size();
  const bool is_guarded = active_options().guard_pages != 0;
  if (is_guarded && guard_budget.next_is_light()) {
    if (!os::commit(base_, reserved_)) return false;
    fence_ = Fence::kLight;
    if (os::guard(base_, lead, true) && os::guard(body_end_, trail, true)) return true;
    if (!os::decommit(base_, reserved_)) return false;
  }
  fence_ = is_guarded && guard_budget.take(GuardNeed::kRequired) ? Fence::kUncommitted : Fence::kNone;
  return fence_ == Fence::kUncommitted ? os::commit(body(), body_size()) : os::commit(base_, reserved_);
}

bool HugeBlock::map(const Request& request, PageCache& page_cache) {
  const size_t most = align_up(align_up(request.size + 8, request.alignment) + request.alignment, kPageSize);
  const size_t headroom = align_up(request.headroom, os::kGranule);
  reserved_ = align_up(most + 3 * kPageSize + headroom, os::kGranule);
  if (!reserve()) return false;

  const size_t spare_pages = (reserved_ - headroom - most) / kPageSize - 2;
  const char* end = base_ + most + kPageSize * (1 + (request.draw & 0xFFFF) % spare_pages);
  start_ = align_down(end - larger<size_t>(request.size + 1, 8), request.alignment);
  if (request.page_offset != 0) start_ = align_down(start_ - 1, kPageSize) + request.page_offset;
  body_end_ = align_up(start_ + request.size + 1, kPageSize);
  size_.store(request.size, std::memory_order_relaxed);
  sampled_ = request.sampled;
  has_grown_ = headroom != 0;
  canary_ = first_canary_byte(request.draw);
  owner_ = request.owner;
  stacks_.allocated = request.allocated_at;
  if (is_single_use_) single_use_space.claim(base_, reserved_, this);
  if (!open_body() || (!is_single_use_ && !page_map.set(base_, reserved_, this))) {
    unmap();
    return false;
  }
  has_cached_pages_ = !has_grown_ && page_cache.take(body(), body_size());
  Canary(find(start_)).place();
  live_.store(true, std::memory_order_release);
  return true;
}

void HugeBlock::unmap() {
  if (is_single_use_) {
    single_use_space.disclaim(base_, reserved_);
    single_use_space.retire(base_, reserved_);
  } else {
    if (page_map.find(base_) == this) page_map.set(base_, reserved_, nullptr);
    os::release(base_, reserved_);
  }
  if (fence_ == Fence::kUncommitted) guard_budget.give_back(1);
}

bool HugeBlock::mark_freed(StackId freed_at) {
  if (!live_.exchange(false)) return false;
  stacks_.freed = freed_at;
  return true;
}

void HugeBlock::close_body(PageCache& page_cache) {
  if (has_cached_pages_) guard_budget.give_back(1);
  if (violation_policy().keeps_freed_contents) {
    os::protect(body(), body_size(), os::Access::kNone);
    return;
  }
  if (!is_altered() && !has_given_pages_) page_cache.keep(body(), body_size());
  if (!os::decommit(base_, reserved_)) os::zero_and_discard(body(), body_size());
}

// The pages stay part of the body's mapping, so that it can be moved whole when they are open again.
void HugeBlock::close(char* from, char* to) const {
  const auto size = static_cast<size_t>(to - from);
  if (size == 0) return;
  if (fence_ == Fence::kNone) {
    os::discard(from, size);
  } else if (!os::guard(from, size, fence_ == Fence::kLight)) {
    os::decommit(from, size);
  }
}

bool HugeBlock::suits(size_t size, size_t old_size) const {
  if (sampled_) return false;
  if (size >= old_size) return true;
  // A buffer that has grown may well grow again. Its addresses are kept for that, where they are cheap.
  if (os::address_space_is_scarce() && size < reserved_ / 8) return false;
  return size >= smaller(old_size / 2, has_grown_ ? kLargestSlotRequest : kLargestSpanRequest);
}

bool HugeBlock::resize(const Block& block, size_t size, bool must_stay) {
  if (size >= static_cast<size_t>(last_page() - start_) || (!must_stay && !suits(size, block.size)))
    return false;
  char* end = align_up(start_ + size + 1, kPageSize);
  if (end > body_end_ && fence_ != Fence::kNone &&
      !os::unguard(body_end_, static_cast<size_t>(end - body_end_)))
    return false;
  move_canary(block, size, static_cast<size_t>(end - start_));
  if (end < body_end_) close(end, body_end_);
  body_end_ = end;
  size_.store(size, std::memory_order_relaxed);
  return true;
}

void HugeBlock::take_contents(HugeBlock& from, const Block& block) {
  const Block own = find(start_);
  // In audit mode the old block has to keep its contents.
  if (own.size > block.size && start_ - body() == from.start_ - from.body() &&
      !violation_policy().keeps_freed_contents && !from.is_altered()) {
    Canary(block).erase();
    // The headroom becomes part of the same mapping.
    from.has_given_pages_ =
        os::move_pages(from.body(), from.body_size(), body(), static_cast<size_t>(last_page() - body()));
    close(body_end_, last_page());
    Canary(own).place_keeping_contents();
    if (from.has_given_pages_) return;
  }
  os::copy_sparsely(start_, block.start, smaller(own.size, block.size));
}

}  // namespace secheap::heap
