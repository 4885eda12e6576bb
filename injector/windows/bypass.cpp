#include "common/platform.h"
#include "common/records.h"
#include "windows/processes.h"
#include "windows/win32.h"

// This header must follow windows.h.
#include <psapi.h>

namespace secheap {
namespace {

// One call of VirtualAlloc's worth of addresses.
struct Reservation {
  const char* start = nullptr;
  uint64_t committed = 0;
  bool is_stack = false;
};

Handle open_to_read(uint32_t pid) {
  return Handle(OpenProcess(PROCESS_QUERY_INFORMATION | PROCESS_VM_READ, FALSE, pid));
}

// The system still serves a heap of a fixed size, and one that is older than the hook. Each segment of an NT
// heap has this signature after its first entry, of 8 or 16 bytes.
bool is_heap_segment(HANDLE process, const void* start) {
  constexpr uint32_t kSignature = 0xFFEEFFEE;
  uint32_t words[5] = {};
  return ReadProcessMemory(process, start, words, sizeof words, nullptr) &&
         (words[2] == kSignature || words[4] == kSignature);
}

}  // namespace

// The process writes its own list of modules, and so must not make this one open a pipe or a remote file.
void for_each_loaded_file(uint32_t pid, const std::function<void(const LoadedFile&)>& visit) {
  const Handle process = open_to_read(pid);
  if (!process) return;
  for (const fs::path& path : modules_of(process.get())) {
    std::error_code error;
    if (path.root_name().native().ends_with(L':') && is_regular_file(path, error))
      visit({to_text(path.filename()), to_text(path), path});
  }
}

// Committed pages count as in use.
MemoryByArea private_data_of(const ProcessStatus& status) {
  MemoryByArea used{};
  // Nothing tells the large blocks of the system's heap from a private allocator's memory.
  if (status.uses_system_heap || status.reason != Reason::kNone) return used;
  const Handle process = open_to_read(status.process.key.pid);
  PROCESS_MEMORY_COUNTERS counters{};
  if (!process || !GetProcessMemoryInfo(process.get(), &counters, sizeof counters) ||
      counters.PagefileUsage < kLeastBypass)
    return used;

  Reservation current;
  uint64_t stacks = 0;
  uint64_t of_one_mib = 0;
  MEMORY_BASIC_INFORMATION region{};
  for (uintptr_t at = 0;; at += region.RegionSize) {
    // Under strict each block has a view there.
    while (os::area_of(at) == os::Area::kAliases) at = align_up(at + 1, uintptr_t{kMiB} * kKiB);
    const bool is_over = VirtualQueryEx(process.get(), pointer_to(at), &region, sizeof region) == 0;
    if (is_over || region.AllocationBase != current.start) {
      if (current.committed != 0 && !current.is_stack && !is_heap_segment(process.get(), current.start))
        used[static_cast<size_t>(os::area_of(address_of(current.start)))] += current.committed;
      stacks += current.is_stack ? 1 : 0;
      of_one_mib += current.committed == kMiB ? 1 : 0;
      current = {static_cast<const char*>(region.AllocationBase)};
    }
    if (is_over) break;
    if (region.State != MEM_COMMIT || region.Type != MEM_PRIVATE) continue;
    current.is_stack |= (region.Protect & PAGE_GUARD) != 0;
    if (region.Protect == PAGE_READWRITE) current.committed += region.RegionSize;
  }
  // Wine gives each thread a second stack of 1 MiB, without a guard page.
  uint64_t& placed_by_system = used[static_cast<size_t>(os::Area::kSystem)];
  placed_by_system -= smaller(placed_by_system, smaller(stacks, of_one_mib) * kMiB);
  return used;
}

}  // namespace secheap
