// The life of the process's heap.
#pragma once

#include "os/fork.h"

namespace secheap::heap {

// For active_options(). `on_new_thread`, if given, runs in each thread once it has its own cache. It may
// allocate.
void start(void (*on_new_thread)());

void at_fork(os::ForkStep step);
// Keeps the thread's cache for the next new thread.
void end_thread();

// Gives back the addresses that no live block and no quarantined slot needs, for the program to map. False if
// the thread is in the middle of a call, as a signal handler may be.
bool release_addresses();

// For a heap that is to serve no more blocks: ends its quarantines, and gives back all that can go.
void release_all();

// True if the fault was the heap's own, on a page that the program had closed unnoticed, and the page is open
// now.
bool mend_own_fault(const void* address);

// Reports writes to freed blocks that were never used again. It reads a bounded amount, and waits for no
// lock.
void check_at_exit();

// For tests: ends the process if an invariant is broken. No other thread may be in a call.
void verify_heap();

}  // namespace secheap::heap
