// Which class serves a size. Each class in use keeps 2^E slots as candidates, which for all of them together
// is many megabytes. So above 128 bytes a few broad classes serve at first, and a size gets its own
// close-fitting class once its live blocks waste more than that would cost.
#pragma once

#include <atomic>

#include "heap/slots/size_classes.h"
#include "os/sealed.h"

namespace secheap::heap {

using ClassMap = std::atomic<uint8_t>[kClassByGrain.size()];

// Writable only for the moment of a change.
inline constinit os::Sealed<ClassMap> class_map{};

// `size` is at most kLargestSlotRequest.
SECHEAP_INLINE size_t serving_class(size_t size) {
  return class_map.value[grain_of(size)].load(std::memory_order_relaxed);
}

void start_class_map();

// Called as a class gains and loses bags. At each new peak, a broad class looks at the sizes that it serves.
void count_bag_gained(size_t size_class);
void count_bag_lost(size_t size_class);

}  // namespace secheap::heap
