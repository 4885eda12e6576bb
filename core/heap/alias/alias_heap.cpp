#include "heap/alias/alias_heap.h"

#include "heap/region/diagnosis.h"

namespace secheap::heap::alias {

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
    return {state, entry.owner, base_ + page * os::kPageSize, 0, entry.stacks, 1};
  }

  [[nodiscard]] Block next_block(Owner owner, const void* after) const override {
    for (size_t page = after == nullptr ? 0 : page_of(after) + 1; page < kAliasChunkPages; ++page) {
      if (entries_[page].state == BlockState::kLive && entries_[page].owner == owner)
        return find(base_ + page * os::kPageSize);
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
    return (address_of(address) - address_of(base_)) / os::kPageSize;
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
  return chunk.base_ + page * os::kPageSize;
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

}  // namespace secheap::heap::alias
