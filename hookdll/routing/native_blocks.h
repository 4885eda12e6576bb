// Calls on blocks of the system's heap, whose frees pass through a quarantine. `heap` is not kPassThrough,
// and the call is not nested.
#pragma once

#include "routing/heap_table.h"

namespace secheap::hook {

void* allocate_native(Heap& heap, ULONG flags, SIZE_T size);
bool free_native(Heap& heap, ULONG flags, void* block);
void* reallocate_native(Heap& heap, ULONG flags, void* block, SIZE_T size);

// False if the program has made any page of the block read-only or inaccessible.
bool is_writable(const void* block, size_t size);

}  // namespace secheap::hook
