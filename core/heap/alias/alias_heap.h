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
           request.alignment <= kPageSize;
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

// A fork would leave segments shared between parent and child. So the parent copies them, the child inherits
// none of their views, and it maps the copies in their place. The caller holds all of the heap's locks, and
// keeps other threads from running between the copy and the fork.
class ForkCopies {
 public:
  constexpr explicit ForkCopies(AliasHeap& heap) : heap_(heap) {}

  // Whether there is anything to copy.
  [[nodiscard]] bool is_needed() const;

  void prepare();
  // In the parent, also if the fork failed.
  void drop();
  // In the child, before it can use the heap. It ends the process if memory has run out. False if there was
  // nothing left to do.
  bool take();
  // Follows it, once the child has a status record of its own and before it allocates.
  void settle() const;

 private:
  template <class Visit>
  void for_each_segment(Visit visit) const {
    for (const AliasArena& arena : heap_.arenas()) arena.for_each_segment(visit);
  }

  template <class Visit>
  void for_each_shared_view(Visit visit) const {
    for (const AliasArena& arena : heap_.arenas()) {
      arena.for_each_view([&visit](const View& view) {
        if (view.segment != nullptr && !view.is_copy) visit(view);
      });
    }
  }

  AliasHeap& heap_;
  bool is_prepared_ = false;
  bool is_complete_ = false;
  bool has_copied_views_ = false;
};

}  // namespace secheap::heap::alias
