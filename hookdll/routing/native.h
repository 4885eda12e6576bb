// The system's heap: its functions as they were before the hooks, and its flags.
#pragma once

#include "base/compiler.h"
#include "os/windows/ntdll.h"

namespace secheap::hook {

// What RtlWalkHeap fills in. It is not PROCESS_HEAP_ENTRY.
struct WalkEntry {
  static constexpr USHORT kBusy = 1;

  void* data;
  SIZE_T size;
  UCHAR overhead;
  UCHAR region;
  USHORT flags;
  union {
    struct {
      SIZE_T user_value;
      ULONG reserved[3];
    } block;
    struct {
      ULONG sizes[2];
      void* bounds[2];
    } segment;
  } detail;
};

struct NativeFunctions {
  void*(NTAPI* allocate)(HANDLE heap, ULONG flags, SIZE_T size);
  BOOLEAN(NTAPI* free)(HANDLE heap, ULONG flags, void* block);
  void*(NTAPI* reallocate)(HANDLE heap, ULONG flags, void* block, SIZE_T size);
  SIZE_T(NTAPI* size)(HANDLE heap, ULONG flags, const void* block);
  BOOLEAN(NTAPI* validate)(HANDLE heap, ULONG flags, const void* block);
  NTSTATUS(NTAPI* walk)(HANDLE heap, WalkEntry* entry);
  SIZE_T(NTAPI* compact)(HANDLE heap, ULONG flags);
  BOOLEAN(NTAPI* lock)(HANDLE heap);
  BOOLEAN(NTAPI* unlock)(HANDLE heap);
  HANDLE(NTAPI* create)(ULONG flags, void* base, SIZE_T reserve, SIZE_T commit, void* lock, void* parameters);
  HANDLE(NTAPI* destroy)(HANDLE heap);
  BOOLEAN(NTAPI* get_user_info)(HANDLE heap, ULONG flags, void* block, void** value, ULONG* user_flags);
  BOOLEAN(NTAPI* set_user_value)(HANDLE heap, ULONG flags, void* block, void* value);
  BOOLEAN(NTAPI* set_user_flags)(HANDLE heap, ULONG flags, void* block, ULONG clear, ULONG set);
  ULONG(NTAPI* allocate_many)(HANDLE heap, ULONG flags, SIZE_T size, ULONG count, void** blocks);
  ULONG(NTAPI* free_many)(HANDLE heap, ULONG flags, ULONG count, void** blocks);
  NTSTATUS(NTAPI* suspend_thread)(HANDLE thread, ULONG* previous_count);
  NTSTATUS(NTAPI* resume_thread)(HANDLE thread, ULONG* previous_count);
  NTSTATUS(NTAPI* terminate_thread)(HANDLE thread, NTSTATUS code);
  NTSTATUS(NTAPI* protect)(HANDLE process, void** start, SIZE_T* size, ULONG protection, ULONG* previous);
  NTSTATUS(NTAPI* close)(HANDLE handle);
  NTSTATUS(NTAPI* duplicate)(HANDLE from, HANDLE handle, HANDLE to, HANDLE* copy, ACCESS_MASK access,
                             ULONG attributes, ULONG options);
  void(NTAPI* exit_process)(NTSTATUS code);
  void*(NTAPI* add_exception_handler)(ULONG first, PVECTORED_EXCEPTION_HANDLER handler);
};

inline constinit NativeFunctions native{};

// The documented flags of a call.
inline constexpr ULONG kPlainFlags =
    HEAP_NO_SERIALIZE | HEAP_GENERATE_EXCEPTIONS | HEAP_ZERO_MEMORY | HEAP_REALLOC_IN_PLACE_ONLY;
// GlobalAlloc and LocalAlloc keep a value and three flags in a block's header.
inline constexpr ULONG kUserValueFlag = 0x100;
inline constexpr ULONG kUserFlags = 0xF00;
// The tags with which Windows' own DLLs mark their blocks.
inline constexpr ULONG kTagFlags = 0x7C0000;

// Any other flag is the heap's own, as when its low-fragmentation or debugging part calls back into it.
constexpr bool is_internal(ULONG flags) { return (flags & ~(kPlainFlags | kUserFlags | kTagFlags)) != 0; }

inline constexpr auto kNoMemory = static_cast<NTSTATUS>(0xC0000017);
inline constexpr auto kInvalidParameter = static_cast<NTSTATUS>(0xC000000D);
inline constexpr auto kNoMoreEntries = static_cast<NTSTATUS>(0x8000001A);
inline constexpr SIZE_T kNoSize = ~SIZE_T{0};

// Fails as the system's heap does. The exception unwinds no destructor, so no scope guard may be alive.
SECHEAP_COLD inline void* fail_for_memory(ULONG flags) {
  RtlSetLastWin32ErrorAndNtStatusFromNtStatus(kNoMemory);
  if ((flags & HEAP_GENERATE_EXCEPTIONS) != 0) RtlRaiseStatus(kNoMemory);
  return nullptr;
}

inline void fail_for_parameter() { RtlSetLastWin32ErrorAndNtStatusFromNtStatus(kInvalidParameter); }

}  // namespace secheap::hook
