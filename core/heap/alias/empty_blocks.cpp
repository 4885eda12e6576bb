#include "heap/alias/empty_blocks.h"

#include "heap/region/diagnosis.h"
#include "heap/region/disposal.h"

namespace secheap::heap::alias {

Block EmptyChunk::find(const void* address) const {
  // An access just before a block is meant for it.
  const size_t page = smaller(page_of(static_cast<const char*>(address) + kCacheLine), kPages - 1);
  const Entry& entry = entries_[page];
  const BlockState state = entry.state.load(std::memory_order_acquire);
  if (state == BlockState::kVacant) return {state};
  return {state, entry.owner, base_ + page * os::kPageSize, 0, entry.stacks, 1};
}

Block EmptyChunk::next_block(Owner owner, const void* after) const {
  for (size_t page = after == nullptr ? 0 : page_of(after) + 1; page < kPages; ++page) {
    if (entries_[page].state == BlockState::kLive && entries_[page].owner == owner)
      return find(base_ + page * os::kPageSize);
  }
  return {};
}

char* EmptyBlocks::allocate(const Request& request) {
  const os::Lock lock(mutex_);
  if (current_ == nullptr) {
    auto* chunk = os::create<EmptyChunk>();
    if (chunk == nullptr) return nullptr;
    chunk->base_ = single_use_space.take(kAliasChunkSize);
    if (chunk->base_ == nullptr) {
      os::destroy(chunk);
      return nullptr;
    }
    single_use_space.claim(chunk->base_, kAliasChunkSize, chunk);
    regions_.add(*chunk);
    current_ = chunk;
  }
  EmptyChunk& chunk = *current_;
  const size_t page = chunk.next_++;
  if (chunk.next_ == EmptyChunk::kPages) current_ = nullptr;
  EmptyChunk::Entry& entry = chunk.entries_[page];
  entry.owner = request.owner;
  entry.stacks.allocated = request.allocated_at;
  entry.state.store(BlockState::kLive, std::memory_order_release);
  return chunk.base_ + page * os::kPageSize;
}

void EmptyBlocks::retire(EmptyChunk& chunk, const Block& block, Deallocation deallocation) {
  const os::Lock lock(mutex_);
  EmptyChunk::Entry& entry = chunk.entries_[chunk.page_of(block.start)];
  if (entry.state.exchange(BlockState::kFreed) != BlockState::kLive)
    return report_double_free(block, Noticed::kAtFree);
  entry.stacks.freed = deallocation.freed_at;
  if (++chunk.freed_ < EmptyChunk::kPages - 1) return;
  regions_.remove(chunk);
  single_use_space.disclaim(chunk.base_, kAliasChunkSize);
  single_use_space.retire(chunk.base_, kAliasChunkSize);
  dispose_of(chunk);
}

}  // namespace secheap::heap::alias
