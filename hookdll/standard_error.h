// Reports go only to the standard error that the process had when the DLL arrived. A program may close that
// handle, and a data file then gets its value. A copy of SecHeap's own would keep a pipe open, and Windows
// cannot say which pipe a handle leads to. So the hook watches the program close and copy it.
#pragma once

#include "os/windows/ntdll.h"

namespace secheap::hook {

// Once the two hooks below are in.
void follow_standard_error();

// NtClose and NtDuplicateObject.
NTSTATUS NTAPI close_handle(HANDLE handle);
NTSTATUS NTAPI duplicate_handle(HANDLE from, HANDLE handle, HANDLE to, HANDLE* copy, ACCESS_MASK access,
                                ULONG attributes, ULONG options);

}  // namespace secheap::hook
