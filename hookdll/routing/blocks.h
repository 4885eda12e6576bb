// The hooks on calls that take or return a block. The address alone decides whose block it is.
//
// Windows exports some of these again under names that return BOOL, so a truth value fills its register.
#pragma once

#include "routing/native.h"

namespace secheap::hook {

void* NTAPI allocate(HANDLE handle, ULONG flags, SIZE_T size);
BOOL NTAPI deallocate(HANDLE handle, ULONG flags, void* block);
void* NTAPI reallocate(HANDLE handle, ULONG flags, void* block, SIZE_T size);
SIZE_T NTAPI size_of(HANDLE handle, ULONG flags, const void* block);

ULONG NTAPI allocate_many(HANDLE handle, ULONG flags, SIZE_T size, ULONG count, void** blocks);
ULONG NTAPI deallocate_many(HANDLE handle, ULONG flags, ULONG count, void** blocks);

BOOL NTAPI get_user_info(HANDLE handle, ULONG flags, void* block, void** value, ULONG* user_flags);
BOOL NTAPI set_user_value(HANDLE handle, ULONG flags, void* block, void* value);
BOOL NTAPI set_user_flags(HANDLE handle, ULONG flags, void* block, ULONG clear, ULONG set);

// False for a block of a heap that was itself built inside one of SecHeap's blocks.
bool is_secure_block(HANDLE handle, const void* block);

}  // namespace secheap::hook
