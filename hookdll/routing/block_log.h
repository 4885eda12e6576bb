// Where one heap's blocks are. All heaps share the bags, so without a log, destroying or walking a small heap
// would mean reading the records of all. A heap that has allocated enough to pay for that drops its log, and
// with it the slow way into the hook.
#pragma once

#include "heap/region/block.h"
#include "os/metadata.h"

namespace secheap::hook {

// Zeroed memory is one that is not kept.
class BlockLog {
 public:
  void start();

  // For each new block. False once the log has been dropped.
  bool add(const void* block, Owner owner);

  // As heap::next_block and heap::deallocate_all.
  Block next_block(Owner owner, const void* after);
  void deallocate_all(Owner owner);

 private:
  void tidy(Owner owner);
  void drop();

  os::Mutex mutex_;
  bool is_kept_ = false;
  bool was_dropped_ = false;
  size_t allocations_ = 0;
  size_t sorted_ = 0;
  os::Array<const void*> blocks_;  // Some have been freed since, and some are there twice.
};

}  // namespace secheap::hook
