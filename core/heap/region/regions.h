// All regions of one heap.
#pragma once

#include "heap/region/region.h"
#include "heap/region/usage.h"
#include "os/fork.h"
#include "os/lock.h"
#include "quarantine/gate.h"

namespace secheap::heap {

class Regions {
 public:
  // A region is enlisted once it is whole, and delisted before it is taken apart.
  void enlist(Region& region);
  void delist(Region& region);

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
  Gate gate;

 private:
  os::RankedMutex<os::Rank::kRegions> mutex_;
  List<Region, &Region::region_link> list_;
};

}  // namespace secheap::heap
