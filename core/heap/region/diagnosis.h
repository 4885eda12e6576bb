// Turns what the heap has noticed into a violation with the right name and the right block, and contains it.
#pragma once

#include "heap/region/block.h"

namespace secheap::heap {

// A write outside this live block has been reported.
void mark_reported(const Block& block);

void report_double_free(const Block& block, Noticed noticed);

// Whether `pointer` is the start of this live block. If not, that is reported.
bool check_pointer(const Block& block, const void* pointer, Noticed noticed);

// Whether the canaries of a live block are whole. If not, that is reported.
bool check_canaries(const Block& block, Noticed noticed);

// For a live block whose canary seems broken to a call on another block.
Violation late_overflow(const Block& block, Noticed noticed);
// True if that is left for the block's own free to report, or else for the process's end.
bool postpone_overflow(const Block& block);
void report_postponed_overflows();

// For a changed byte in freed memory. It may be the end of an overflow from the block before.
Violation write_to_freed(const Block& block, const char* written, Noticed noticed);

// For a fault at an address in SecHeap's memory.
Violation diagnose_fault(const void* address, bool is_write);

// For a copy of `size` bytes at `address` that does not lie within one live block.
Violation diagnose_copy(const char* address, size_t size, bool is_write);

// Which mistakes stay within one block's room, and what keeps them there once the program has carried on.

// For a live block with a broken canary, whose pages are open.
bool overflow_is_confined(const Block& block);

// Whether these bytes lie within the block's own room.
bool is_within_room(const Block& block, const char* start, size_t size);

// Lets the program go on with these bytes of a freed block. Pages that were closed then read as zero, unless
// a rehearsal has kept their contents. False if they could not be opened.
bool contain_use_after_free(const Block& block, const char* start, size_t size, bool is_write);

// Opens the page of a fault that the program carries on from, with whatever it holds.
bool open_faulting_page(const void* address);

}  // namespace secheap::heap
