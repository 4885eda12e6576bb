// A lone block has a reservation to itself, and ends close to the guard behind it. Huge blocks are lone, and
// so are sampled ones. A freed one is inaccessible, and its addresses wait in a quarantine.
#pragma once

#include "heap/region/region.h"
#include "heap/region/request.h"

namespace secheap::heap {

// Whether there is room for one more sampled block.
bool may_sample();

// Null when memory has run out.
char* allocate_lone_block(const Request& request);

// Gives back the quarantined addresses, when memory has run out.
void drain_lone_quarantine();

void lone_blocks_at_fork(os::ForkStep step);

}  // namespace secheap::heap
