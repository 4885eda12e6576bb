// Turns what the heap has noticed into a violation with the right name and the right block.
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

}  // namespace secheap::heap
