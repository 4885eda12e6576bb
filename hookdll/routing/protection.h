// A program may protect the pages of its own block, and free it as it is. See heap/region/altered_pages.h.
#pragma once

#include "os/windows/ntdll.h"

namespace secheap::hook {

// NtProtectVirtualMemory.
NTSTATUS NTAPI protect_pages(HANDLE process, void** start, SIZE_T* size, ULONG protection, ULONG* previous);

// False for a block of the system's heap that the program has made read-only or inaccessible, in part or
// whole.
bool is_writable(const void* block, size_t size);

}  // namespace secheap::hook
