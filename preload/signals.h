// SecHeap's handler sees every SIGSEGV first, and passes on those that are not on its own pages. The program
// sees, and may change, the handler that it would have had without SecHeap.
#pragma once

namespace secheap::preload {

void start_signals(bool handle_faults);
}  // namespace secheap::preload
