// A correct call looks only at the region of its own block, which cannot go away under it. A diagnosis looks
// at any. So while one is under way, regions that have left the page map are not yet taken apart.
#pragma once

#include "heap/region/region.h"
#include "os/fork.h"

namespace secheap::heap {

// For a region that is neither listed nor in the page map any longer.
void dispose_of(Region& region);

// While it lives, every region that the page map gives stays readable, with its chunk. It takes no lock.
class [[nodiscard]] RegionReader {
 public:
  RegionReader();
  ~RegionReader();
  RegionReader(const RegionReader&) = delete;
  RegionReader& operator=(const RegionReader&) = delete;
};

void disposal_at_fork(os::ForkStep step);

}  // namespace secheap::heap
