// Profilers, collectors and hooking libraries suspend a thread and go on using a heap of their own. All heaps
// share SecHeap's locks, so no thread may stay suspended while it holds one.
#pragma once

#include "os/windows/ntdll.h"

namespace secheap::hook {

// NtSuspendThread, which first lets the thread leave SecHeap's locks.
NTSTATUS NTAPI suspend_thread(HANDLE thread, ULONG* previous_count);
// NtResumeThread, which must not undo a sweep's suspension.
NTSTATUS NTAPI resume_thread(HANDLE thread, ULONG* previous_count);

}  // namespace secheap::hook
