#pragma once

namespace secheap::preload {

// Finds out whether the program replaces any operator new or delete, or malloc.
void resolve_operators();

}  // namespace secheap::preload
