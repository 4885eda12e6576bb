// Checks of the canaries around a slot that is being freed, which find an overflow in a block that is never
// freed.
#pragma once

#include "heap/bag.h"

namespace secheap::heap {

SECHEAP_UNCHECKED_RACE inline uint8_t peek(const char* byte) {
  return *reinterpret_cast<const volatile uint8_t*>(byte);
}

// A first look, with one branch. False means only that check_neighbours has to look properly: a neighbour may
// be absent, or changing hands.
SECHEAP_INLINE bool neighbours_look_whole(const Record& record, const char* slot, size_t stride) {
  static_assert(kNeighbours == 2);
  const Record* own = &record;
  const uint32_t a = own[-2].word.load(std::memory_order_relaxed);
  const uint32_t b = own[-1].word.load(std::memory_order_relaxed);
  const uint32_t c = own[1].word.load(std::memory_order_relaxed);
  const uint32_t d = own[2].word.load(std::memory_order_relaxed);
  if (((a | b | c | d) & kAbsentBit) != 0) return false;
  const auto differs = [](uint32_t word, const char* start) {
    return peek(start + size_in(word)) ^ canary_in(word);
  };
  return (differs(a, slot - 2 * stride) | differs(b, slot - stride) | differs(c, slot + stride) |
          differs(d, slot + 2 * stride)) == 0;
}

// Reports a live neighbour whose canary is broken, and never one that is merely changing hands.
void check_neighbours(Bag& bag, size_t index);

void neighbours_at_fork(os::ForkStep step);

}  // namespace secheap::heap
