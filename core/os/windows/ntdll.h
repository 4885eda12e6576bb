// The calls of ntdll that winternl.h leaves out. Unlike their Win32 wrappers, they leave the last error
// alone.
#pragma once

#include <windows.h>
#include <winternl.h>

extern "C" {
NTSYSAPI NTSTATUS NTAPI NtAllocateVirtualMemory(HANDLE process, void** start, ULONG_PTR zero_bits,
                                                SIZE_T* size, ULONG type, ULONG protection);
NTSYSAPI NTSTATUS NTAPI NtFreeVirtualMemory(HANDLE process, void** start, SIZE_T* size, ULONG type);
NTSYSAPI NTSTATUS NTAPI NtProtectVirtualMemory(HANDLE process, void** start, SIZE_T* size, ULONG protection,
                                               ULONG* previous);
NTSYSAPI NTSTATUS NTAPI NtReadVirtualMemory(HANDLE process, const void* from, void* to, SIZE_T size,
                                            SIZE_T* copied);
NTSYSAPI NTSTATUS NTAPI NtGetNextThread(HANDLE process, HANDLE thread, ACCESS_MASK access, ULONG attributes,
                                        ULONG flags, HANDLE* next);
NTSYSAPI NTSTATUS NTAPI NtResumeThread(HANDLE thread, ULONG* previous_count);
NTSYSAPI NTSTATUS NTAPI NtOpenProcessToken(HANDLE process, ACCESS_MASK access, HANDLE* token);
NTSYSAPI NTSTATUS NTAPI NtQueryInformationToken(HANDLE token, TOKEN_INFORMATION_CLASS what, void* buffer,
                                                ULONG size, ULONG* needed);
NTSYSAPI NTSTATUS NTAPI NtQuerySecurityObject(HANDLE object, SECURITY_INFORMATION what, void* buffer,
                                              ULONG size, ULONG* needed);
NTSYSAPI BOOLEAN NTAPI RtlDllShutdownInProgress();
NTSYSAPI NTSTATUS NTAPI RtlWaitOnAddress(const void* address, const void* unwanted, SIZE_T size,
                                         const LARGE_INTEGER* timeout);
NTSYSAPI void NTAPI RtlWakeAddressSingle(const void* address);
NTSYSAPI void NTAPI RtlRaiseStatus(NTSTATUS status);
NTSYSAPI void NTAPI RtlSetLastWin32ErrorAndNtStatusFromNtStatus(NTSTATUS status);

// The linker's name for the headers of the module that holds this code.
extern IMAGE_DOS_HEADER __ImageBase;
}

namespace secheap::os {

class [[nodiscard]] KeepLastError {
 public:
  KeepLastError() = default;
  ~KeepLastError() { SetLastError(error_); }
  KeepLastError(const KeepLastError&) = delete;
  KeepLastError& operator=(const KeepLastError&) = delete;

 private:
  DWORD error_ = GetLastError();
};

// False, where a plain read would fault.
template <class T>
bool read_safely(const void* from, T& to, size_t size = sizeof(T)) {
  return NtReadVirtualMemory(GetCurrentProcess(), from, &to, size, nullptr) >= 0;
}

}  // namespace secheap::os
