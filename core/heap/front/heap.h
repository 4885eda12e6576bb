// The secure heap. Nothing here changes errno or the last error, or calls the system's heap.
// Misuse is reported. In audit mode the call then returns, having done what is safe.
#pragma once

#include "heap/region/region.h"

namespace secheap::heap {

// Null when memory has run out. Size 0 gives a live block.
void* allocate(size_t size, Owner owner);
void* allocate_zeroed(size_t size, Owner owner);
// `alignment` is a power of two.
void* allocate_aligned(size_t size, size_t alignment, Owner owner);

// Whether the address lies in SecHeap's memory. Any address may be asked about.
bool owns(const void* address);

// `block` is an address that owns() accepts. Another owner than the block's is reported as wrong-heap.
void deallocate(void* block, Owner owner);

// Null if memory has run out or the call was a misuse; the block is then unchanged. Size 0 gives a live
// block. The bytes of the growth are undefined.
void* reallocate(void* block, size_t size, Owner owner);
// Never moves the block, and always succeeds in shrinking a live one.
bool resize_in_place(void* block, size_t size, Owner owner);

// The requested size, or `otherwise` if `block` is no live block.
size_t size_of(const void* block, size_t otherwise = 0);

// Walks an owner's live blocks, starting from null. Its state is kVacant after the last.
Block next_block(Owner owner, const void* after);
// Whether `block` is a live block with whole canaries. Reports nothing.
bool is_intact(const void* block);

// The slow paths, for callers that have tried heap/front/fast_path.h.
void* allocate_slowly(size_t size, Owner owner);
void* allocate_zeroed_slowly(size_t size, Owner owner);
void deallocate_slowly(void* block, Owner owner);

// The address space that the heap has for blocks, and the requested bytes of the live ones.
size_t mapped_bytes();
size_t live_bytes();

// Gives free memory back to the system. Quarantined blocks stay.
void trim();

}  // namespace secheap::heap
