// The hooks on calls that concern a whole heap.
#pragma once

#include "routing/native.h"

namespace secheap::hook {

HANDLE NTAPI create_heap(ULONG flags, void* base, SIZE_T reserve, SIZE_T commit, void* lock,
                         void* parameters);
HANDLE NTAPI destroy_heap(HANDLE handle);
BOOL NTAPI lock_heap(HANDLE handle);
BOOL NTAPI unlock_heap(HANDLE handle);
BOOL NTAPI validate_heap(HANDLE handle, ULONG flags, const void* block);
NTSTATUS NTAPI walk_heap(HANDLE handle, WalkEntry* entry);
SIZE_T NTAPI compact_heap(HANDLE handle, ULONG flags);

}  // namespace secheap::hook
