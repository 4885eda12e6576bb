// Finds the block behind a stray access. A block has two kinds of neighbours: those on the next pages of its
// view, and those on its physical page, whose addresses lie in other views.
#pragma once

#include "heap/region/block.h"

namespace secheap::heap::alias {

class AliasChunk;

// These two need the arena's lock.
// Reports a broken canary among the two nearest live blocks on each side of the page.
void check_neighbours(AliasChunk& chunk, size_t page);
// Reports the write that has left a free slot other than zero.
void report_dirty_slot(const AliasChunk& chunk, const char* slot, size_t size);

// For a block whose front canary is broken: the live block on its physical page that overflowed, if any.
Block blame_for_front(const AliasChunk& chunk, const Block& block);

// For a fault on a closed page: the live block that the access ran out of, if it looks like that.
Block blame_for_fault(const AliasChunk& chunk, const char* address, bool is_write);

}  // namespace secheap::heap::alias
