// The pages of a few freed huge blocks, kept at addresses that the program never saw. A new huge block takes
// them over by a move of page tables, which costs far less than a fault on each page.
#pragma once

#include <utility>

#include "heap/region/region.h"
#include "os/lock.h"

namespace secheap::heap {

inline constexpr size_t kSmallestCached = 384 * kKiB;

class PageCache {
 public:
  // May take the pages of a block that is being freed. The range stays mapped.
  void keep(char* body, size_t size);
  // Gives a new block's untouched pages zeroed memory that is already there. If it returns true, the range is
  // now a mapping of its own, which was drawn from the budget of guards.
  bool take(char* body, size_t size);

  // Takes no lock.
  [[nodiscard]] size_t idle_bytes() const { return bytes_.load(std::memory_order_relaxed); }
  // Gives back about this many bytes.
  void purge(size_t bytes);

  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

 private:
  // Inaccessible pages lie on both sides.
  struct Mapping {
    char* start = nullptr;
    size_t size = 0;

    [[nodiscard]] size_t reserved() const { return align_up(size + 2 * kPageSize, os::kGranule); }
    void release() const {
      if (start != nullptr) os::release(start - kPageSize, reserved());
    }
  };

  Mapping exchange(Mapping& place, Mapping mapping) {
    bytes_.fetch_add(mapping.size - place.size, std::memory_order_relaxed);
    return std::exchange(place, mapping);
  }

  os::RankedMutex<os::Rank::kPageCache> mutex_;
  Mapping mappings_[4];
  size_t next_ = 0;
  std::atomic<size_t> bytes_{0};
  // Pages are kept only once a block of the size has been freed before, so that a single large free gives all
  // back.
  std::atomic<size_t> largest_freed_{0};
};

}  // namespace secheap::heap
