// What the heap asks the processor to fetch early. Random placement hides its next step from the processor's
// own prefetcher, and waiting for memory is most of what the defences cost.
#pragma once

#include <utility>

#include "base/vector.h"
#include "heap/slots/bag.h"

namespace secheap::heap {

template <size_t... kLines>
SECHEAP_INLINE void fetch_lines(const char* start, std::index_sequence<kLines...> /*lines*/) {
  (prefetch(start + kLines * kCacheLine), ...);
}

template <size_t kBytes>
SECHEAP_INLINE void fetch_lines(const char* start) {
  fetch_lines(start, std::make_index_sequence<kBytes / kCacheLine>());
}

// The start of a wide slot that is about to be wiped or checked. The processor follows on from there.
SECHEAP_INLINE void fetch_body(const char* slot, size_t size) {
  constexpr size_t kStep = 4 * kCacheLine;
  const char* end = slot + smaller(size, kKiB);
  do {
    fetch_lines<kStep>(slot);
    slot += kStep;
  } while (slot < end);
}

// What an allocation touches in any profile. `size` is a guess.
SECHEAP_INLINE void fetch_ends(const Slot& slot, size_t size) {
  prefetch(slot.record);
  prefetch(slot.start - 1);
  prefetch(slot.start + size);
}

// Blocks that were allocated together lie shuffled within a short stretch, and tend to be freed together. So
// the wait for one neighbour is used to fetch the rest.
SECHEAP_INLINE void fetch_surroundings(const char* slot) { fetch_lines<kKiB>(align_down(slot, kKiB)); }

}  // namespace secheap::heap
