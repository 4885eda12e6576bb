#pragma once

#include <windows.h>

namespace secheap::hook {

// Changes read-only memory or code, which other threads may be using. A value of up to a pointer's size
// changes at once, unless it straddles two cache lines.
template <class T>
bool overwrite(T* place, T value) {
  constexpr DWORD kExecutable =
      PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
  void* start = static_cast<void*>(place);
  MEMORY_BASIC_INFORMATION page;
  if (VirtualQuery(start, &page, sizeof page) == 0) return false;
  const bool is_code = (page.Protect & kExecutable) != 0;
  DWORD previous = 0;
  if (VirtualProtect(start, sizeof value, is_code ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE, &previous) ==
      FALSE)
    return false;
  *place = value;
  VirtualProtect(start, sizeof value, previous, &previous);
  if (is_code) FlushInstructionCache(GetCurrentProcess(), start, sizeof value);
  return true;
}

}  // namespace secheap::hook
