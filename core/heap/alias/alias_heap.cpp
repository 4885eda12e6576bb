#include "heap/alias/alias_heap.h"

#include "heap/region/diagnosis.h"
#include "os/system.h"
#include "report/report.h"

namespace secheap::heap::alias {
namespace {

bool map_again(const View& view) {
  if (!view.map()) return false;
  for (const char* at = view.base; at < view.base + view.size; at += kAliasChunkSize) {
    const AliasChunk* chunk = AliasChunk::at(at);
    if (chunk != nullptr && chunk->users != 0 && !chunk->open_again()) return false;
  }
  return true;
}

// For a sandbox that allows no second mapping. Each open page gets memory of its own.
bool copy_pages(View& view) {
  if (!os::map_private_view(view.base, view.size)) return false;
  view.is_copy = true;
  const auto is_open = [&view](size_t offset) {
    const AliasChunk* chunk = AliasChunk::at(view.base + offset);
    return chunk != nullptr && chunk->users != 0 && chunk->is_open(chunk->page_of(view.base + offset));
  };
  for (size_t from = 0, to = 0; from < view.size; from = to) {
    const bool open = is_open(from);
    while (to < view.size && is_open(to) == open) to += kPageSize;
    if (open) {
      std::memcpy(view.base + from, static_cast<const char*>(view.segment->backing()) + from, to - from);
    } else if (mapping_budget.try_to_take(2, MappingBudget::Need::kToFree)) {
      view.splits += 2;
      os::protect(view.base + from, to - from, os::Access::kNone);
    }
  }
  return true;
}

}  // namespace

// Blocks of no bytes, in one unit of the single-use space. Each is the address of a page that is never
// opened, so any access to one faults. The records are read without a lock.
class EmptyChunk final : public Region {
 public:
  explicit EmptyChunk(AliasHeap* heap) : Region(0), heap_(heap) {}

  [[nodiscard]] Block find(const void* address) const override {
    // An access just before a block is meant for it.
    const size_t page =
        smaller(page_of(static_cast<const char*>(address) + kCacheLine), kAliasChunkPages - 1);
    const Entry& entry = entries_[page];
    const BlockState state = entry.state.load(std::memory_order_acquire);
    if (state == BlockState::kVacant) return {state};
    return {state, entry.owner, base_ + page * kPageSize, 0, entry.stacks, 1};
  }

  [[nodiscard]] Block next_block(Owner owner, const void* after) const override {
    for (size_t page = after == nullptr ? 0 : page_of(after) + 1; page < kAliasChunkPages; ++page) {
      if (entries_[page].state == BlockState::kLive && entries_[page].owner == owner)
        return find(base_ + page * kPageSize);
    }
    return {};
  }

  void deallocate(const Block& block, const Deallocation& deallocation) override {
    const os::Lock lock(heap_->empty_mutex_);
    Entry& entry = entries_[page_of(block.start)];
    if (entry.state.exchange(BlockState::kFreed) != BlockState::kLive)
      return report_double_free(block, Noticed::kAtFree);
    entry.stacks.freed = deallocation.freed_at;
    if (++freed_ < kAliasChunkPages - 1) return;
    heap_->regions_.remove(*this);
    single_use_space.disclaim(base_, kAliasChunkSize);
    single_use_space.retire(base_, kAliasChunkSize);
    dispose_of(*this);
  }

  bool resize(const Block& /*block*/, size_t size, bool /*must_stay*/) override { return size == 0; }
  void dispose() override { os::destroy(this); }

 private:
  friend class AliasHeap;

  struct Entry {
    std::atomic<BlockState> state{BlockState::kVacant};
    Owner owner = 0;
    Stacks stacks;
  };

  [[nodiscard]] size_t page_of(const void* address) const {
    return (address_of(address) - address_of(base_)) / kPageSize;
  }

  AliasHeap* heap_;
  char* base_ = nullptr;
  size_t next_ = 1;
  size_t freed_ = 0;
  Entry entries_[kAliasChunkPages];
};

char* AliasHeap::allocate_empty(const Request& request) {
  const os::Lock lock(empty_mutex_);
  if (empty_chunk_ == nullptr) {
    auto* made = os::create<EmptyChunk>(this);
    if (made == nullptr) return nullptr;
    made->base_ = single_use_space.take(kAliasChunkSize);
    if (made->base_ == nullptr) {
      os::destroy(made);
      return nullptr;
    }
    single_use_space.claim(made->base_, kAliasChunkSize, made);
    regions_.add(*made);
    empty_chunk_ = made;
  }
  EmptyChunk& chunk = *empty_chunk_;
  const size_t page = chunk.next_++;
  if (chunk.next_ == kAliasChunkPages) empty_chunk_ = nullptr;
  EmptyChunk::Entry& entry = chunk.entries_[page];
  entry.owner = request.owner;
  entry.stacks.allocated = request.allocated_at;
  entry.state.store(BlockState::kLive, std::memory_order_release);
  return chunk.base_ + page * kPageSize;
}

void AliasHeap::start(size_t arena_count) {
  if (active_options().aliases == 0) return;
  auto* arenas = static_cast<AliasArena*>(os::allocate_metadata(arena_count * sizeof(AliasArena)));
  if (arenas == nullptr) return mapping_budget.fall_back("there is no memory for its records");
  for (size_t index = 0; index < arena_count; ++index) new (arenas + index) AliasArena(regions_, arena_count);
  arenas_ = {arenas, arena_count};
}

char* AliasHeap::allocate(size_t thread_number, const Request& request, Random& random) {
  char* block = request.size == 0 ? allocate_empty(request)
                                  : arenas_[thread_number % arenas_.size()].allocate(request, random);
  if (block == nullptr) mapping_budget.fall_back("the system refused memory for aliases");
  return block;
}

void AliasHeap::verify() {
  for (AliasArena& arena : arenas_) arena.verify();
}

void AliasHeap::at_fork(os::ForkStep step) {
  for (AliasArena& arena : arenas_) os::hold_across_fork(arena.mutex, step);
  os::hold_across_fork(empty_mutex_, step);
}

bool ForkCopies::is_needed() const {
  bool any = false;
  for_each_segment([&any](const Segment& /*segment*/) { any = true; });
  return any;
}

// A child cannot do without its copy, so each step that fails gets a second try.
void ForkCopies::prepare() {
  is_prepared_ = is_complete_ = true;
  for_each_segment([this](Segment& segment) {
    is_complete_ = is_complete_ && (segment.make_copy() || segment.make_copy());
  });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, false); });
}

// Views are inherited at other times, for the sake of a bare clone whose child only calls exec.
void ForkCopies::drop() {
  if (!is_prepared_) return;
  is_prepared_ = false;
  for_each_segment([](Segment& segment) { segment.drop_copy(); });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, true); });
}

bool ForkCopies::take() {
  if (!is_prepared_) return false;
  is_prepared_ = false;
  if (is_complete_) for_each_segment([](Segment& segment) { segment.switch_to_copy(); });
  for_each_shared_view([this](const View& view) {
    if (!is_complete_ || map_again(view) || map_again(view)) return;
    is_complete_ = has_copied_views_ = copy_pages(const_cast<View&>(view));
  });
  if (is_complete_) return true;
  warn("there is no memory for the heap of this forked child");
  os::terminate();
}

void ForkCopies::settle() const {
  if (has_copied_views_)
    mapping_budget.fall_back("the system refused to map the views again in a forked child");
}

}  // namespace secheap::heap::alias
