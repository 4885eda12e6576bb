// The pages of a few freed huge blocks, kept at addresses that the program never saw. A new huge block takes
// them over by a move of page tables, which costs far less than a fault on each page.
#pragma once

#include <cstddef>

#include "os/fork.h"

namespace secheap::heap {

// May take the pages of a block that is being freed. The range stays mapped.
void keep_warm(char* body, size_t size);

// Gives a new block's untouched pages zeroed memory that is already there. If it returns true, the range is
// now a mapping of its own, which was drawn from the budget of guards.
bool take_warm(char* body, size_t size);

// Gives back about this many bytes, as the rest of the heap grows.
void drop_warm_pages(size_t bytes);

void warm_pages_at_fork(os::ForkStep step);

}  // namespace secheap::heap
