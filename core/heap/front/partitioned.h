// Allocating and resizing in a partition: see heap/cache/partitions.h. The rules of heap/front/heap.h hold.
#pragma once

#include "heap/cache/partitions.h"

namespace secheap::heap {

// From here on the rest of the heap keeps its addresses too, so that no partition gets them.
void expect_partitions();

void* allocate_in(Partition& partition, const Request& request);
// For a block of that partition.
void* reallocate_in(Partition& partition, void* block, size_t size, Owner owner);

}  // namespace secheap::heap
