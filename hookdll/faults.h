#pragma once

namespace secheap::hook {

// Turns faults on SecHeap's guard pages and freed blocks into reports, before the program can catch them.
void watch_faults();

}  // namespace secheap::hook
