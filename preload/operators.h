#pragma once

namespace secheap::preload {

// Finds out whether the program replaces any operator new or delete, or malloc. `are_kept` says that an
// allocator behind this library does, and stays in charge.
void resolve_operators(bool are_kept = false);

}  // namespace secheap::preload
