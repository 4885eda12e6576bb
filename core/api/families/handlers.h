// The functions that stand in for another allocator's.
#pragma once

#include <atomic>

#include "api/families/table.h"
#include "os/pages.h"

namespace secheap::families {

// For each family and row, the way to the allocator's own function.
inline constinit os::Sealed<void* [kFamilyCount][kMostRows]> originals {};

// New blocks of that family come from its own allocator again.
inline constinit std::atomic<bool> has_yielded[kFamilyCount]{};

// For a process whose other threads are about to be killed: no handler enters the heap any more.
void stand_down();

void* handler_of(FamilyIndex family, size_t row);

}  // namespace secheap::families
