// Which mistakes stay within one block's room, and what keeps them there once the program has carried on.
#pragma once

#include "heap/region/block.h"

namespace secheap::heap {

// For a live block with a broken canary, whose pages are open.
bool overflow_is_confined(const Block& block);

// Whether these bytes lie within the block's own room.
bool is_within_room(const Block& block, const char* start, size_t size);

// Lets the program go on with these bytes of a freed block. Pages that were closed then read as zero. False
// if they could not be opened.
bool contain_use_after_free(const Block& block, const char* start, size_t size, bool is_write);

// Opens the page of a fault that the program carries on from, with whatever it holds.
bool open_faulting_page(const void* address);

}  // namespace secheap::heap
