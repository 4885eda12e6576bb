// A fork would leave segments shared between parent and child. So the parent copies them, the child inherits
// none of their views, and it maps the copies in their place. The caller holds all of the heap's locks, and
// keeps other threads from running between the copy and the fork.
#pragma once

namespace secheap::heap::alias {

// Whether there is anything to copy.
bool has_segments();

void prepare_inheritance();
// In the parent, also if the fork failed.
void drop_inheritance();
// In the child, before it can use the heap. It ends the process if memory has run out. False if there was
// nothing left to do.
bool take_inheritance();
// Follows it, once the child has a status record of its own and before it allocates.
void settle_inheritance();

}  // namespace secheap::heap::alias
