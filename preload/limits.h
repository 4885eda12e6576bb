// Addresses that the heap holds count against the program's limits, so they go back when it needs them.
#pragma once

namespace secheap::preload {

// Reads RLIMIT_AS anew. If there is a limit it gives addresses back, and returns true.
bool heed_address_limit();

}  // namespace secheap::preload
