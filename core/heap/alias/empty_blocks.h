// Blocks of no bytes. Each is the address of a page that is never opened, so any access to one faults.
#pragma once

#include "heap/region/regions.h"
#include "heap/region/request.h"
#include "heap/region/single_use_space.h"

namespace secheap::heap::alias {

// One unit of the single-use space. Its records are read without a lock.
class EmptyChunk final : public Region {
 public:
  EmptyChunk() : Region(RegionKind::kEmptyBlocks) {}

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override;
  void dispose() override { os::destroy(this); }

 private:
  friend class EmptyBlocks;

  static constexpr size_t kPages = kAliasChunkSize / os::kPageSize;

  struct Entry {
    std::atomic<BlockState> state{BlockState::kVacant};
    Owner owner = 0;
    Stacks stacks;
  };

  [[nodiscard]] size_t page_of(const void* address) const {
    return (address_of(address) - address_of(base_)) / os::kPageSize;
  }

  char* base_ = nullptr;
  size_t next_ = 1;
  size_t freed_ = 0;
  Entry entries_[kPages];
};

class EmptyBlocks {
 public:
  constexpr explicit EmptyBlocks(Regions& regions) : regions_(regions) {}

  // Null after a fallback, or when memory has run out.
  char* allocate(const Request& request);
  void retire(EmptyChunk& chunk, const Block& block, Deallocation deallocation);

  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

 private:
  Regions& regions_;
  os::RankedMutex<os::Rank::kAliasArena> mutex_;
  EmptyChunk* current_ = nullptr;
};

}  // namespace secheap::heap::alias
