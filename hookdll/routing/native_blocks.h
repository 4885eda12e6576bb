// Calls on blocks of the system's heap, whose frees pass through a quarantine. `heap` is not untouched, and
// the call is not nested.
#pragma once

#include "routing/registry.h"

namespace secheap::hook {

void* allocate_native(Heap& heap, ULONG flags, SIZE_T size);
bool free_native(Heap& heap, ULONG flags, void* block);
void* reallocate_native(Heap& heap, ULONG flags, void* block, SIZE_T size);

}  // namespace secheap::hook
