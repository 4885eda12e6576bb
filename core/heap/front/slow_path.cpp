#include "heap/front/slow_path.h"

#include "heap/region/altered_pages.h"
#include "heap/region/diagnosis.h"
#include "heap/region/guards.h"
#include "heap/slots/class_map.h"
#include "heap/slots/fetch.h"
#include "heap/slots/neighbours.h"
#include "os/system.h"
#include "report/recent_frees.h"
#include "report/report.h"
#include "report/stacks.h"

namespace secheap::heap {
namespace {

constexpr size_t kSampleStackDepth = 16;
constexpr size_t kMostLeakedBytes = 16 * kMiB;

StackId stack_if(bool sampled) {
  const size_t depth = larger<size_t>(recorded_depth(), sampled ? kSampleStackDepth : 0);
  return depth == 0 ? 0 : record_stack(depth);
}

// A freed block's pages may be closed, and a fault on them would be reported as a second mistake.
void recover_contents(const Block& freed, char* to, size_t size) {
  char* first = align_down(freed.start, os::kPageSize);
  if (!violation_policy().keeps_freed_contents) {
    // As a read after the free would find it. An alias's slot may be another block's by now.
    const Region* region = region_at(freed.start);
    const bool is_kept = !wipes_freed_blocks() && region != nullptr &&
                         (region->is_bag() || region->kind() == RegionKind::kSpans);
    is_kept ? std::memmove(to, freed.start, smaller(size, freed.size))
            : std::memset(to, 0, smaller(size, freed.size));
  } else if (os::unguard(first,
                         static_cast<size_t>(align_up(freed.start + freed.size, os::kPageSize) - first))) {
    std::memmove(to, freed.start, smaller(size, freed.size));
  }
}

void move_contents(Region& from, const Block& block, char* to, size_t size) {
  Region& target = *region_at(to);
  if (from.kind() == RegionKind::kHugeBlock && target.kind() == RegionKind::kHugeBlock) {
    static_cast<HugeBlock&>(target).take_contents(static_cast<HugeBlock&>(from), block);
  } else {
    std::memcpy(to, block.start, smaller(size, block.size));
  }
}

}  // namespace

// The live block that a call may go on with. Its state is another if the pointer was a bad one.
struct SlowPath::CheckedBlock {
  Region* region;
  Block block;
  bool suspect = false;
  bool stays_live = false;  // The call is a tolerated mistake, so it must not free or change the block.

  explicit operator bool() const { return block.state == BlockState::kLive; }
};

size_t headroom_for(size_t old_size, size_t size) {
  if (size <= old_size) return 0;
  if (size > kLargestSpanRequest) return size / (os::address_space_is_scarce() ? 8 : 2);
  return size - old_size < old_size / 16 ? size / 4 : 0;
}

char* SlowPath::allocate(const Request& request) {
  if (char* block = try_to_allocate(request)) return block;
  const size_t live_bytes = cache_.is_shared() ? 0 : heap_.threads.live_bytes();
  if (!heap_.reclaimer.make_up_for(request.size, cache_, live_bytes)) return nullptr;
  if (heap_.sweeper.sweep_now(1)) heap_.reclaimer.trim();
  return try_to_allocate(request);
}

char* SlowPath::try_to_allocate(Request request) {
  bool sample = false;
  request.draw = cache_.draw(sample);
  request.sampled = sample && request.fits_span() && heap_.huge.may_sample(request.draw);
  request.allocated_at = stack_if(sample);
  char* block = place(request);
  if (block == nullptr) return nullptr;
  cache_.count_allocation(request.size);
  if (Region* region = partition_ != nullptr ? region_at(block) : nullptr;
      region != nullptr && region->kind() != RegionKind::kAliasChunk &&
      heap_.partitions.of(*region) == nullptr)
    region->partition = partition_->index;
  return block;
}

char* SlowPath::place(Request& request) {
  if (alias::AliasHeap::serves(request)) {
    if (char* block = heap_.aliases.allocate(cache_.number(), request, cache_.random)) return block;
  }
  if (request.sampled) {
    if (char* block = heap_.huge.allocate(request)) return block;
    request.sampled = false;
  }
  // A span of this size would lose its pages in the quarantine. A huge block hands them on to the next.
  const bool is_better_huge = !os::kIsWindows && request.size >= kSmallestCached &&
                              cache_.defences.quarantines && guard_budget.has_room_for(GuardNeed::kPageCache);
  if (mapping_budget.serves_aliases() || !request.fits_span() || is_better_huge)
    return heap_.huge.allocate(request);
  const size_t size_class = class_map.serving(request);
  return size_class < kClassCount ? allocate_slot(size_class, request)
                                  : spans_of(partition_).allocate(request, cache_.random);
}

char* SlowPath::allocate_slot(size_t size_class, const Request& request) {
  CacheBin& bin = cache_.classes[size_class].bin;
  for (;;) {
    if (!bin.is_ready() && !cache_.refill(size_class)) return nullptr;
    const Slot slot = bin.next();
    fetch_ends(bin.later(), request.size);
    bin.advance();
    const uint32_t word = slot.record->word.load(std::memory_order_relaxed);
    if (is_leaked(word)) continue;
    if (word != 0 && !is_in_state(word, cache_.ready_state)) {
      // Two threads freed it at the same moment, and the other has it.
      report_double_free(find(slot.start), Noticed::kAtReuse);
      continue;
    }
    if (word != 0 && !is_untouched<Width::kAny>(cache_.defences, slot, bin.stride(), word)) {
      ref_of(slot).bag().check_free_slot(ref_of(slot).index(), Noticed::kAtReuse);
      if (is_leaked(slot.record->word)) continue;
    }
    occupy(
        cache_.defences, slot, bin.stride(),
        {request.size, request.owner, first_canary_byte(request.draw), request.zeroed, request.allocated_at});
    return slot.start;
  }
}

SlowPath::CheckedBlock SlowPath::check_block(void* pointer, Owner owner, Noticed noticed) {
  Block block = find(pointer);
  if (!check_pointer(block, pointer, noticed)) return {nullptr, block.start == pointer ? block : Block{}};
  Region* region = region_at(pointer);
  cache_.current_block = pointer;
  const bool stays_live =
      block.owner != owner && report({Kind::kWrongHeap, noticed, pointer, pointer, block.size, block.stacks,
                                      os::kIsWindows ? "it belongs to another heap"
                                                     : "it came from another of malloc, new and new[]"});
  if (stays_live) return {region, block, false, true};
  if (noticed == Noticed::kAtFree && !reopen_altered_pages(*region, block)) return {region, block};
  return {region, block, !check_canaries(block, noticed) || block.reported};
}

void SlowPath::deallocate(void* block, Owner owner) {
  if (const CheckedBlock checked = check_block(block, owner, Noticed::kAtFree)) retire(checked);
}

void SlowPath::retire(const CheckedBlock& checked) {
  const auto& [region, block, suspect, stays_live] = checked;
  // A block with sealed pages can be neither wiped nor used again, so it stays as it is, as with glibc.
  if (stays_live || !renew_altered_pages(*region, block)) return;
  const bool is_capped = violation_policy().keeps_freed_contents ||
                         (violation_policy().samples_densely && region->kind() == RegionKind::kHugeBlock);
  const bool leak =
      suspect && violation_policy().may_carry_on &&
      (!is_capped || block.room <= kMostLeakedBytes - smaller(heap_.leaked_bytes.load(), kMostLeakedBytes));
  if (leak) heap_.leaked_bytes += block.room;
  const Deallocation deallocation{stack_if(block.stacks.allocated != 0 && recorded_depth() == 0), leak};
  if (block.size > kLargestSlotRequest) note_recent_free(block.start, block.size);
  cache_.count_free(block.size);
  switch (region->kind()) {
    case RegionKind::kBag:
      return retire_slot(*static_cast<Bag*>(region), block, deallocation);
    case RegionKind::kSpans:
      return spans_of(heap_.partitions.of(*region)).retire(block, deallocation, cache_.random);
    case RegionKind::kHugeBlock:
      return heap_.huge.retire(*static_cast<HugeBlock*>(region), block, deallocation, cache_.random);
    case RegionKind::kEmptyBlocks:
      return heap_.aliases.empty_blocks.retire(*static_cast<alias::EmptyChunk*>(region), block, deallocation);
    default:
      auto& chunk = *static_cast<alias::AliasChunk*>(region);
      return chunk.arena().retire(chunk, block, deallocation);
  }
}

void SlowPath::retire_slot(const Bag& bag, const Block& block, Deallocation deallocation) {
  const size_t index = bag.position_of(block.start).index;
  if (cache_.defences.checks_neighbours && !neighbours_look_whole(bag.record(index), block.start, bag.stride))
    check_neighbours(bag, index);
  if (deallocation.leak) {
    vacate<Width::kAny>({.wipes = cache_.defences.wipes, .records_stacks = cache_.defences.records_stacks},
                        bag, index, block.start, block.size, FreedState::kUnclaimed, deallocation.freed_at);
    return;
  }
  while (!cache_.free_slot<Width::kAny>(cache_.defences, cache_.is_lean(), bag, index, block.start,
                                        block.size, deallocation.freed_at))
    cache_.flush();
}

bool SlowPath::resize_in_place(void* block, size_t size, Owner owner) {
  const CheckedBlock checked = check_block(block, owner, Noticed::kAtRealloc);
  return checked && resize(checked, size, true);
}

// Unless `must_stay` is set, it refuses a size for which the block had better move.
bool SlowPath::resize(const CheckedBlock& checked, size_t size, bool must_stay) {
  if (checked.stays_live || !resize_in_region(*checked.region, checked.block, size, must_stay)) return false;
  cache_.count_resize(checked.block.size, size);
  return true;
}

bool SlowPath::resize_in_region(Region& region, const Block& block, size_t size, bool must_stay) {
  switch (region.kind()) {
    case RegionKind::kBag: {
      const auto& bag = static_cast<const Bag&>(region);
      if (must_stay ? size > bag.stride - kSlotOverhead
                    : !suits(bag.size_class, bag.stride, size, block.size))
        return false;
      resize_slot({block.start, &bag.record(bag.position_of(block.start).index)}, bag.stride, size,
                  block.owner);
      return true;
    }
    case RegionKind::kSpans:
      return spans_of(heap_.partitions.of(region)).resize(block, size, must_stay);
    case RegionKind::kHugeBlock:
      return heap_.huge.resize(static_cast<HugeBlock&>(region), block, size, must_stay);
    case RegionKind::kEmptyBlocks:
      return size == 0;
    default:
      auto& chunk = static_cast<alias::AliasChunk&>(region);
      return chunk.arena().resize(chunk, block, size, must_stay);
  }
}

void* SlowPath::reallocate(void* block, size_t size, Owner owner) {
  const CheckedBlock old = check_block(block, owner, Noticed::kAtRealloc);
  if (old.block.start == nullptr) return nullptr;
  // In place, the canary might land on a page that the program has protected or replaced.
  const bool had_better_move = old && old.block.size >= os::kPageSize &&
                               (size < old.block.size ? old.region->is_altered() : old.region->is_replaced());
  if (old && !old.suspect && !had_better_move && resize(old, size, false)) return block;

  Request request{.size = size, .owner = owner, .headroom = headroom_for(old.block.size, size)};
  if (request.headroom != 0 && size > kLargestSpanRequest && old &&
      old.region->kind() == RegionKind::kHugeBlock)
    request.page_offset = (address_of(block) - 1) % os::kPageSize + 1;
  char* moved = allocate(request);
  if (moved == nullptr) return old && size <= old.block.size && resize(old, size, true) ? block : nullptr;

  if (old.stays_live) {
    std::memcpy(moved, block, smaller(size, old.block.size));
  } else if (old) {
    reopen_altered_pages(*old.region, old.block);
    move_contents(*old.region, old.block, moved, size);
    retire(old);
  } else if (find(block).start == block) {
    // The block was freed, and the program expects its bytes.
    recover_contents(old.block, moved, size);
  }
  return moved;
}

}  // namespace secheap::heap
