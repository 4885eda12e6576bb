#include <windows.h>

// After windows.h, which it needs.
#include <psapi.h>

#include <cstdlib>
#include <thread>

#include "system.h"

namespace cliffs {
namespace {

constexpr UINT kTimedOut = 142;

PROCESS_MEMORY_COUNTERS memory() {
  PROCESS_MEMORY_COUNTERS counters{};
  if (!GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters)) std::abort();
  return counters;
}

double seconds_of(FILETIME time) {
  return static_cast<double>(uint64_t{time.dwHighDateTime} << 32 | time.dwLowDateTime) / 1e7;
}

}  // namespace

void* try_allocate(size_t size) { return HeapAlloc(GetProcessHeap(), 0, size); }
void* try_allocate_zeroed(size_t size) { return HeapAlloc(GetProcessHeap(), HEAP_ZERO_MEMORY, size); }
void* try_resize(void* block, size_t size) { return HeapReAlloc(GetProcessHeap(), 0, block, size); }
void release(void* block) { HeapFree(GetProcessHeap(), 0, block); }

double cpu_seconds() {
  FILETIME start{};
  FILETIME end{};
  FILETIME kernel{};
  FILETIME user{};
  GetProcessTimes(GetCurrentProcess(), &start, &end, &kernel, &user);
  return seconds_of(kernel) + seconds_of(user);
}

uint64_t peak_bytes() { return memory().PeakWorkingSetSize; }
uint64_t resident_bytes() { return memory().WorkingSetSize; }

void end_after(unsigned seconds) {
  std::thread([seconds] {
    Sleep(seconds * 1000);
    TerminateProcess(GetCurrentProcess(), kTimedOut);
  }).detach();
}

}  // namespace cliffs
