// What the kinds of region tell the sweep of the blocks that they add to its collection set: the waiting
// blocks that it searches for.
#pragma once

#include "base/word_sieve.h"

namespace secheap::heap {

class CollectionSet {
 public:
  // `room` is memory of the heap's that holds the blocks, and `charge` what they count for as waiting bytes.
  void add(AddressRange room, size_t charge) {
    low_ = smaller(low_, room.start);
    high_ = larger(high_, room.start + room.size);
    bytes += charge;
  }

  [[nodiscard]] AddressRange bounds() const {
    return low_ < high_ ? AddressRange{low_, high_ - low_} : AddressRange{};
  }

  size_t bytes = 0;

 private:
  uintptr_t low_ = UINTPTR_MAX;
  uintptr_t high_ = 0;
};

}  // namespace secheap::heap
