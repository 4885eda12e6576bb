// What only Linux has or needs of os/system.h.
#pragma once

namespace secheap::os {

// In the child of a fork: draws a new key for os::entropy.
void rekey_process();

// Called first by the fault handler. If this thread was walking its own stack and met bad unwind data, the
// walk ends with the frames that it has, and this does not return.
void abandon_stack_walk(const void* interrupted_mask);

}  // namespace secheap::os
