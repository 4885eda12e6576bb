// Profilers, collectors and hooking libraries suspend a thread and go on using a heap of their own, and
// watchdogs terminate one. All heaps share SecHeap's locks and caches, so no thread may be left suspended or
// dead in the middle of a call.
#pragma once

#include "os/windows/ntdll.h"

namespace secheap::hook {

// NtSuspendThread and NtTerminateThread, which first let the thread finish its call.
NTSTATUS NTAPI suspend_thread(HANDLE thread, ULONG* previous_count);
NTSTATUS NTAPI terminate_thread(HANDLE thread, NTSTATUS code);
// NtResumeThread, which must not undo a sweep's suspension.
NTSTATUS NTAPI resume_thread(HANDLE thread, ULONG* previous_count);

}  // namespace secheap::hook
