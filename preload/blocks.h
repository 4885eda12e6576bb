// What malloc, free, new and delete share: the way to the heap that is in use.
#pragma once

#include "heap/front/fast_path.h"

namespace secheap::preload {

// Blocks are all of the first family unless `check_family` is on.
enum Family : Owner { kMalloc, kNew, kNewArray };

// These set errno when they fail. `alignment` is a power of two.
void* allocate_slowly(size_t size, Owner family);
void* allocate_aligned(size_t size, size_t alignment, Owner family);

void deallocate_slowly(void* block, Owner family);

SECHEAP_INLINE void* allocate(size_t size, Owner family) {
  return heap::allocate_or<allocate_slowly>(size, family);
}
SECHEAP_INLINE void deallocate(void* block, Owner family) {
  heap::deallocate_or<deallocate_slowly>(block, family);
}

// For a caller that states the block's size. True if that is a tolerated mistake, whose free is to be
// skipped.
bool tolerates_size(const void* block, size_t size);

SECHEAP_INLINE void deallocate_sized(void* block, size_t size, Owner family) {
  if (active_options().check_sized_delete != 0 && tolerates_size(block, size)) [[unlikely]]
    return;
  deallocate(block, family);
}

}  // namespace secheap::preload
