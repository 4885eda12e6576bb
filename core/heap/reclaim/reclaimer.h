// A thread's candidates and quarantined slots hold megabytes of wiped pages, also in classes that it has
// stopped using. As the heap grows, those pages go back to the system. The slots stay where they are, so
// entropy, delays and checks are unchanged.
#pragma once

namespace secheap::heap {

struct ThreadCache;

// For each step of growth. It covers the quarantined spans too.
void rest_quiet_memory(ThreadCache& cache);

}  // namespace secheap::heap
