// Checks of the canaries around a slot that is being freed, which find an overflow in a block that is never
// freed.
#pragma once

#include "heap/slots/bag.h"
#include "os/lock.h"

namespace secheap::heap {

inline constexpr char kNoCanary = 0;

// Not zero if the canary of the block at `start` seems broken.
SECHEAP_INLINE uint8_t canary_difference(const Record& record, const char* start) {
  const uint32_t word = record.word.load(std::memory_order_relaxed);
  // A slot that is not live may be cold, or a guard page. Its record has zero for a canary.
  return peek(choose_by_bit<kLiveBit>(word, start + size_in(word), &kNoCanary)) ^ canary_in(word);
}

// Blocks that live briefly seldom have one.
SECHEAP_INLINE bool has_live_neighbour(const Record& record) {
  const auto word_of = [own = &record](ptrdiff_t at) { return own[at].word.load(std::memory_order_relaxed); };
  return ((word_of(-2) | word_of(-1) | word_of(1) | word_of(2)) & kLiveBit) != 0;
}

// A first look. False means only that check_neighbours has to look properly: a neighbour may be changing
// hands.
SECHEAP_INLINE bool neighbours_look_whole(const Record& record, const char* slot, size_t stride) {
  static_assert(kNeighbours == 2);
  const Record* own = &record;
  return canary_difference(own[-2], slot - 2 * stride) == 0 &&
         canary_difference(own[-1], slot - stride) == 0 && canary_difference(own[1], slot + stride) == 0 &&
         canary_difference(own[2], slot + 2 * stride) == 0;
}

}  // namespace secheap::heap
