#pragma once

#include <windows.h>

#include <cstddef>

#include "base/bits.h"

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

}  // namespace secheap::hook
