// The system's heap: its structures, its flags and its ways to fail.
#pragma once

#include <cstddef>

#include "arch/compiler.h"
#include "base/bits.h"
#include "os/windows/ntdll.h"

namespace secheap::hook {

// The start of an NT heap, unchanged since Windows Vista. Its later segments start alike, but have no flags.
// A segment heap has its signature in the same place.
struct HeapHeader {
  static constexpr ULONG kNtHeap = 0xFFEEFFEE;
  static constexpr ULONG kSegmentHeap = 0xDDEEDDEE;

  ULONG_PTR entry[2];
  ULONG signature;
  ULONG segment_flags;
  LIST_ENTRY segments;
  HANDLE heap;
  ULONG_PTR extent[4];
  ULONG counts[2];
  ULONG_PTR ranges[3];
  ULONG flags;
};
static_assert(offsetof(HeapHeader, flags) == (kIs64Bit ? 0x70 : 0x40));

// What RtlWalkHeap fills in, which is not a PROCESS_HEAP_ENTRY.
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
