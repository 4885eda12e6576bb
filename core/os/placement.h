// Where reservations go. Each zone is a window at a random place in the address space. Within it,
// reservations follow each other in short runs, so that the kernel can merge their mappings.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "os/lock.h"

namespace secheap::os {

enum class Zone : uint8_t { kMetadata, kChunks, kHugeBlocks };

void start_placement();
// Before the start, in a process where a sanitizer may have plans for the windows' addresses.
void leave_placement_to_system();
void placement_at_fork(ForkStep step);
bool placement_is_busy();

// As os::reserve and os::map. Where the chosen place is taken, and in 32 bits, the system chooses.
char* reserve_in(Zone zone, size_t size);
char* map_in(Zone zone, size_t size);

// The parts of the address space: where the system places things, where the zones lie, and where aliases do.
enum class Area : uint8_t { kSystem, kZones, kAliases };

constexpr Area area_of(uint64_t address) {
  const uint64_t tib = address >> 40;
  return tib < 2 || tib >= 124 ? Area::kSystem : tib < 64 ? Area::kZones : Area::kAliases;
}

// The most bytes that SecHeap has had in each Area at one time. `secheap status` takes what the process has
// beyond that for a private allocator's. Aliases reserve addresses in their own way, so their count is void.
struct OwnMemory {
  alignas(8) std::atomic<int64_t> peaks[3]{};
};

void count_own_memory(const void* start, ptrdiff_t bytes);
// Keeps the counts up to date in `shown`, from now on.
void show_own_memory(OwnMemory& shown);

}  // namespace secheap::os
