// Where reservations go. Each zone is a window at a random place in the address space. Within it,
// reservations follow each other in short runs, so that the kernel can merge their mappings.
#pragma once

#include <cstddef>

#include "os/fork.h"

namespace secheap::os {

enum class Zone : uint8_t { kMetadata, kChunks, kLoneBlocks };

void start_placement();
// Before the start, in a process where a sanitizer may have plans for the windows' addresses.
void leave_placement_to_system();
void placement_at_fork(ForkStep step);
bool placement_is_busy();

// As os::reserve and os::map. Where the chosen place is taken, and in 32 bits, the system chooses.
char* reserve_in(Zone zone, size_t size);
char* map_in(Zone zone, size_t size);

}  // namespace secheap::os
