#pragma once

#include "routing/native.h"

namespace secheap::hook {

// Turns faults on SecHeap's guard pages and freed blocks into reports, before the program can catch them.
void watch_faults();

// The hook on AddVectoredExceptionHandler. It keeps SecHeap's handler first, and the list of handlers in the
// system's heap, where an overflow on its way to a guard page does not trample it.
void* NTAPI add_exception_handler(ULONG first, PVECTORED_EXCEPTION_HANDLER handler);

}  // namespace secheap::hook
