#pragma once

namespace secheap::preload {

// Registers the fork handlers. They are to be the innermost, because others' may allocate.
void start_fork_handlers();

// For the fault handler. libc uses blocks in a forked child before any fork handler has run, and the alias
// heap is not mapped there yet. True if that was the fault, and the access can be tried again.
bool mend_early_fault();

}  // namespace secheap::preload
