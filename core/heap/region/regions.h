// All regions of one heap.
#pragma once

#include "heap/region/region.h"
#include "heap/region/usage.h"
#include "os/fork.h"
#include "os/lock.h"

namespace secheap::heap {

class Regions {
 public:
  // A region is added once it is whole, and removed before it is taken apart.
  void add(Region& region);
  void remove(Region& region);

  // No region comes or goes meanwhile.
  template <class Visit>
  void for_each(Visit visit) {
    const os::Lock lock(mutex_);
    for (Region* region = list_.first(); region != nullptr; region = region->region_link.next) visit(*region);
  }

  // Walks an owner's live blocks, starting from null. Its state is kVacant after the last.
  Block next_block(Owner owner, const void* after);

  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

  Usage usage;
  // Whether a block that leaves a quarantine waits for a sweep, instead of being released at once.
  std::atomic<bool> is_sweeping{false};

 private:
  os::RankedMutex<os::Rank::kRegions> mutex_;
  List<Region, &Region::region_link> list_;
};

}  // namespace secheap::heap
