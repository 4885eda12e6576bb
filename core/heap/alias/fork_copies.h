// A fork would leave segments shared between parent and child. So the parent copies them, the child inherits
// none of their views, and it maps the copies in their place. The caller holds all of the heap's locks, and
// keeps other threads from running between the copy and the fork.
#pragma once

#include "heap/alias/alias_heap.h"

namespace secheap::heap::alias {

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
  void for_each_segment(Visit visit) const;
  template <class Visit>
  void for_each_shared_view(Visit visit) const;

  AliasHeap& heap_;
  bool is_prepared_ = false;
  bool is_complete_ = false;
  bool has_copied_views_ = false;
};

}  // namespace secheap::heap::alias
