// What the slow path asks of a kind of region, and which kind can serve it.
#pragma once

#include "base/bits.h"
#include "heap/region/block.h"

namespace secheap::heap {

// A slot holds a block, at least one byte of its canary, and the byte before the next slot.
inline constexpr size_t kSlotOverhead = 2;
inline constexpr size_t kLargestStride = 64 * kKiB;
inline constexpr size_t kLargestSlotRequest = kLargestStride - kSlotOverhead;
// Two of the largest fit into a chunk.
inline constexpr size_t kLargestSpanRequest = 1012 * kKiB;
inline constexpr size_t kLargestSpanAlignment = 512 * kKiB;

// One allocation. The region places the canaries.
struct Request {
  size_t size = 0;
  size_t alignment = kMinAlignment;
  Owner owner = 0;
  bool zeroed = false;
  // A block is being moved because it grew, and may well grow again. It gets this much more room, if it can.
  size_t headroom = 0;
  // If not zero, a huge block starts this far into its first page, so that it can take over the old one's
  // pages.
  size_t page_offset = 0;
  bool sampled = false;
  uint32_t draw = 0;  // Its top byte is for the canary, and its low 16 bits for the place.
  StackId allocated_at = 0;

  [[nodiscard]] bool fits_span() const {
    return size <= kLargestSpanRequest && alignment <= kLargestSpanAlignment;
  }
};

// One free.
struct Deallocation {
  StackId freed_at = 0;
  bool leak = false;  // The block is suspect: mark it freed, but never use its memory again.
};

}  // namespace secheap::heap
