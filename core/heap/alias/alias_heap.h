// The alias heap, as the rest of the core sees it. Each block has pages of its own, at addresses that are
// never used again, and a free closes them. Small blocks still share physical pages: see segment.h.
//
// Lock order: a shared thread cache; an arena; the lone blocks; the space; the list of regions.
#pragma once

#include "heap/region/request.h"
#include "os/fork.h"

namespace secheap::heap {
struct ThreadCache;
}

namespace secheap::heap::alias {

// For active_options().
void start();

// Whether new blocks get addresses that are never used again. It ends with a fallback.
bool in_use();

// For a request that fits a span. Null after a fallback, which the call itself may announce.
char* allocate(ThreadCache& cache, const Request& request);

void at_fork(os::ForkStep step);

}  // namespace secheap::heap::alias
