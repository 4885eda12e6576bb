// A program may protect, lock or advise on the pages of its own block, and free it as it is. The heap has to
// read and wipe that block, and the next one there must start with ordinary pages.
#pragma once

#include "heap/region/region.h"

namespace secheap::heap {

// Any range may be named.
void note_altered_pages(const void* start, size_t size);

// These take a live block and its region.
void reopen_altered_pages(const Region& region, const Block& block);
void renew_altered_pages(const Region& region, const Block& block);

}  // namespace secheap::heap
