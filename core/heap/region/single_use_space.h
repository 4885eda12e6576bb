// The addresses that are used only once. They are handed out in rising order and never given back to the
// system. What is known about them is kept only while they are in use: an address of the space that nothing
// claims belonged to a freed block.
#pragma once

#include "heap/region/region.h"

namespace secheap::heap::alias {

// The unit of the space, and what one page table covers.
inline constexpr size_t kSheetSize = 2 * kMiB;

bool in_space(const void* address);

// A reservation, which is counted as two mappings. `size` is a multiple of kSheetSize. Null after a fallback,
// or if the system has no memory for a block of that size anyway.
char* take_addresses(size_t size);
// Closes what take_addresses() gave, and gives back its memory and page tables.
void retire_addresses(char* start, size_t size);

// For a limit that was set late. Addresses that no block has go back to the system, now and from now on. They
// are still never used again, and lie where the system maps nothing unasked.
void release_idle_addresses();

// Has `region` answer for addresses that were taken.
void claim(const char* start, size_t size, Region* region);
// Ends a claim, before or after the addresses are retired.
void disclaim(const char* start, size_t size);
// Null if there is none. Takes no lock.
Region* claimant_of(const void* address);

// Audit mode has opened this page. If no region answers for it, it is closed again in time.
void note_opened(char* page);

void space_at_fork(os::ForkStep step);

}  // namespace secheap::heap::alias
