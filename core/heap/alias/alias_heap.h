// Each block has pages of its own, at addresses that are never used again, and a free closes them. Small
// blocks still share physical pages: see segment.h.
#pragma once

#include <span>

#include "heap/alias/alias_arena.h"

namespace secheap::heap::alias {

class EmptyChunk;

class AliasHeap {
 public:
  constexpr explicit AliasHeap(Regions& regions) : regions_(regions) {}

  // For active_options(). Threads are spread over `arena_count` arenas.
  void start(size_t arena_count);

  [[nodiscard]] static bool serves(const Request& request) {
    return mapping_budget.serves_aliases() && request.size <= kLargestSpanRequest &&
           request.alignment <= os::kPageSize;
  }
  // Null after a fallback, which the call itself may announce.
  char* allocate(size_t thread_number, const Request& request, Random& random);

  [[nodiscard]] std::span<AliasArena> arenas() const { return arenas_; }

  void verify();
  void at_fork(os::ForkStep step);

 private:
  friend class EmptyChunk;

  char* allocate_empty(const Request& request);

  Regions& regions_;
  std::span<AliasArena> arenas_;
  os::RankedMutex<os::Rank::kAliasArena> empty_mutex_;
  EmptyChunk* empty_chunk_ = nullptr;  // Where the next block of no bytes goes.
};

}  // namespace secheap::heap::alias
