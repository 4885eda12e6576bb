// A program may protect, lock, advise on, seal or map over the pages of its own block, and free it as it is.
// The heap has to read and wipe that block, and the next one there must start with ordinary pages. A page
// that the block shares with others keeps what the program gave it.
#pragma once

#include "heap/region/region.h"

namespace secheap::heap {

// Any range may be named. Replaced pages are those of another mapping, which a wipe must not reach.
void note_altered_pages(const void* start, size_t size);
void note_replaced_pages(const void* start, size_t size);

// Both take a live block that is being freed, and its region. False means that its pages are sealed or
// missing.
bool reopen_altered_pages(Region& region, const Block& block);
bool renew_altered_pages(const Region& region, const Block& block);

// For a fault of the heap's own on a block that it is freeing or resizing: the program has changed that page
// by a call that SecHeap cannot see. False if the page is not the block's, or stays closed.
bool reopen_faulting_page(const Block& block, const void* address);

}  // namespace secheap::heap
