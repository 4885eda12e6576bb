#pragma once

#include "heap/region/block.h"

namespace secheap::heap {

// One allocation, as the slow path hands it to a kind of region. The region places the canaries.
struct Request {
  size_t size = 0;
  size_t alignment = kMinAlignment;
  Owner owner = 0;
  bool zeroed = false;
  bool growing = false;  // A block is being moved because it grew, and may well grow again.
  // If not zero, a lone block starts this far into its first page, so that it can take over the old one's
  // pages.
  size_t page_offset = 0;
  bool sampled = false;
  uint32_t draw = 0;  // Its top byte is for the canary, and its low 16 bits for the place.
  StackId allocated_at = 0;
};

}  // namespace secheap::heap
