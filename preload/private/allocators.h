// Allocators and pools that the program has brought along.
#pragma once

namespace secheap::preload {

// Whether some module has one of the families in api/families/table.h.
bool has_known_allocator();

// At the start, before any other module's code has run. `has_other_malloc` says that the program's malloc is
// not this library's.
void meet_private_allocators(bool has_other_malloc);

}  // namespace secheap::preload
