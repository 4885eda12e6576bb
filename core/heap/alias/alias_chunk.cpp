#include "heap/alias/alias_chunk.h"

#include "heap/region/canary.h"
#include "heap/region/region.h"

namespace secheap::heap::alias {
namespace {

uint64_t bit_of(Owner owner) { return uint64_t{1} << (owner % 64); }

}  // namespace

void AliasChunk::destroy() {
  single_use_space.disclaim(base_, kAliasChunkSize);
  dispose_of(*this);
}

void AliasChunk::dispose() {
  if (Stacks* stacks = stacks_.load()) os::free_metadata(stacks, kAliasChunkPages * sizeof(Stacks), false);
  if (contexts_ != nullptr) os::free_metadata(contexts_, kAliasChunkPages * sizeof *contexts_, false);
  os::free_metadata(this, sizeof *this, false);
}

AliasChunk* AliasChunk::at(const void* address) {
  Region* region = region_at(address);
  return region != nullptr && region->has(kAliased) ? static_cast<AliasChunk*>(region) : nullptr;
}

Block AliasChunk::block_at(size_t page) const {
  PageRecord found = record(page);
  if (found.state == kTail) found = record(page -= static_cast<size_t>(found.size));
  if (found.state < kLive) return {BlockState::kVacant};
  const size_t offset = (static_cast<size_t>(found.grain) + 1) * kGrain;
  const auto extent = static_cast<size_t>(found.extent);
  const Stacks* stacks = stacks_.load(std::memory_order_acquire);
  return {found.state == kLive ? BlockState::kLive : BlockState::kFreed,
          static_cast<Owner>(found.owner),
          page_start(page) + offset,
          static_cast<size_t>(found.size),
          stacks == nullptr ? Stacks{} : stacks[page],
          room_of(offset, extent),
          static_cast<uint8_t>(found.canary | 0x80),
          found.reported != 0};
}

Block AliasChunk::find(const void* address) const { return block_at(page_of(address)); }

Block AliasChunk::next_block(Owner owner, const void* after) const {
  if ((owners_.load(std::memory_order_relaxed) & bit_of(owner)) == 0) return {};
  for (size_t page = after == nullptr ? 0 : page_of(after) + 1; page < kAliasChunkPages; ++page) {
    const PageRecord found = record(page);
    if (found.state == kLive && found.owner == owner) return block_at(page);
  }
  return {};
}

void AliasChunk::mark_reported(const Block& block) {
  PageRecord flag{};
  flag.reported = 1;
  records_[first_page_of(block)].fetch_or(std::bit_cast<uint64_t>(flag), std::memory_order_relaxed);
}

void AliasChunk::set_state(size_t page, PageState state) {
  PageRecord changed = record(page);
  changed.state = state & 7U;
  store(page, changed);
}

bool AliasChunk::is_open(size_t page) const {
  PageRecord found = record(page);
  if (found.state == kTail) found = record(page - static_cast<size_t>(found.size));
  return found.state != kUnused && found.state != kFreed && found.state != kHeld;
}

ptrdiff_t AliasChunk::splits_to_open(size_t page, size_t count) const {
  if (mapping_budget.closes_lightly()) return 0;
  return (is_open(page - 1) ? -1 : 1) + (is_open(page + count) ? -1 : 1);
}

bool AliasChunk::open(size_t page, size_t count) {
  const ptrdiff_t splits = splits_to_open(page, count);
  if (splits != 0 && !mapping_budget.take(splits, MappingBudget::Need::kToAllocate)) return false;
  view_->splits += splits;
  return view_->open(page_start(page), count * kPageSize);
}

bool AliasChunk::close(size_t page, size_t count, bool keep_contents) {
  const ptrdiff_t splits = -splits_to_open(page, count);
  if (splits != 0 && !mapping_budget.take(splits, MappingBudget::Need::kToFree)) return false;
  view_->splits += splits;
  char* start = page_start(page);
  if (keep_contents && !is_shared_ ? os::protect(start, count * kPageSize, os::Access::kNone)
                                   : view_->close(start, count * kPageSize))
    return true;
  // A page that the program has locked takes no light guard.
  if (mapping_budget.closes_lightly() && mapping_budget.take(2, MappingBudget::Need::kToFree)) {
    view_->splits += 2;
    if (os::protect(start, count * kPageSize, os::Access::kNone)) return true;
  }
  mapping_budget.fall_back("the system refused to close a freed block's page");
  return false;
}

bool AliasChunk::open_again() const {
  for (size_t from = 0, to = 0; from < kAliasChunkPages; from = ++to) {
    while (is_open(to)) ++to;
    if (to > from && !view_->open(page_start(from), (to - from) * kPageSize)) return false;
  }
  return true;
}

Stacks* AliasChunk::stacks_of(size_t page) {
  if (stacks_.load(std::memory_order_relaxed) == nullptr)
    stacks_ = static_cast<Stacks*>(os::allocate_metadata(kAliasChunkPages * sizeof(Stacks)));
  Stacks* stacks = stacks_.load(std::memory_order_relaxed);
  return stacks == nullptr ? nullptr : &stacks[page];
}

LifetimePredictor::Context* AliasChunk::context_of(size_t page) {
  if (contexts_ == nullptr)
    contexts_ =
        static_cast<LifetimePredictor::Context*>(os::allocate_metadata(kAliasChunkPages * sizeof *contexts_));
  return contexts_ == nullptr ? nullptr : &contexts_[page];
}

char* AliasChunk::place(size_t page, size_t offset, size_t extent, const Request& request) {
  char* start = page_start(page) + offset;
  const uint8_t canary = first_canary_byte(request.draw);
  Canary(Block{.start = start, .size = request.size, .room = room_of(offset, extent), .canary = canary})
      .place();
  if (Stacks* stacks = request.allocated_at == 0 ? nullptr : stacks_of(page))
    stacks->allocated = request.allocated_at;
  owners_.store(owners_.load(std::memory_order_relaxed) | bit_of(request.owner), std::memory_order_relaxed);

  const PageRecord first{kLive,          0,
                         canary & 0x7FU, (offset / kGrain - 1) & 0xFF,
                         extent & 0x1FF, request.size & kLargestRecordedSize,
                         request.owner};
  for (size_t back = 1; back < pages_of(first); ++back)
    store(page + back, {kTail, 0, 0, 0, 0, back & 0x1FF, 0});
  store(page, first);
  return start;
}

void AliasChunk::note_freed_at(size_t page, StackId stack) {
  if (Stacks* stacks = stack == 0 ? nullptr : stacks_of(page)) stacks->freed = stack;
}

}  // namespace secheap::heap::alias
