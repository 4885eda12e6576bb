// Allocators and pools that the program has brought along.
#pragma once

namespace secheap::preload {

// Whether some module has one of the families in api/families/table.h.
bool has_known_allocator();

// Whether the program's malloc would be another library's, and that library has functions which this one does
// not replace. A program may give them any block, so such an allocator is served whole, or left alone.
bool has_allocator_behind();

// At the start, before any other module's code has run. `has_other_malloc` says that the program's malloc is
// not this library's. An allocator behind this library has had every call so far, in Mode::kLeftAlone. If it
// is replaced now, the mode becomes kSecure. True if the next operator new is that of an allocator that
// stays.
bool meet_private_allocators(bool has_other_malloc);

}  // namespace secheap::preload
