// What concerns all parts of the heap at once.
#pragma once

#include <cstddef>

#include "os/fork.h"

namespace secheap::heap {

// For active_options(). See start_threads.
void start(void (*on_new_thread)());

void at_fork(os::ForkStep step);

// After an allocation has failed: ends the quarantines early, and gives back all that can go. False, with
// nothing done, if all of the heap could not make up for `size`, so that an absurd request flushes nothing.
bool reclaim_for(size_t size);

// Gives back the addresses that no live block and no quarantined slot needs, for the program to map.
void release_addresses();

// One line, once.
void warn_of_lock_limit();

// Reports writes to freed blocks that were never used again. It reads a bounded amount, and waits for no
// lock.
void check_at_exit();

}  // namespace secheap::heap
