#pragma once

#include <vector>

#include "heap/slots/size_classes.h"
#include "os/pages.h"
#include "os/platform.h"

namespace secheap::test {

// The sizes on both sides of each point where a block changes its class, its pages or its kind of region.
inline std::vector<size_t> boundary_sizes() {
  std::vector<size_t> sizes{1};
  for (const size_t stride : heap::kStrides) {
    sizes.push_back(stride - heap::kSlotOverhead);
    sizes.push_back(stride - heap::kSlotOverhead + 1);
    if (std::has_single_bit(stride)) sizes.push_back(stride);
  }
  for (const size_t edge : {128 * kKiB - 264, 128 * kKiB, heap::kLargestSpanRequest, 2 * kMiB - 1}) {
    sizes.push_back(edge);
    sizes.push_back(edge + 1);
  }
  return sizes;
}

}  // namespace secheap::test
