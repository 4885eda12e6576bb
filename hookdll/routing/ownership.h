// Which heap a native block belongs to. RtlValidateHeap does not tell: of a low-fragmentation or a segment
// heap's block it may check only the header, whichever heap is asked.
#pragma once

#include "routing/registry.h"

namespace secheap::hook {

// The heap that the block is known to belong to, unless that is `heap`. Null if nothing speaks against
// `heap`.
HANDLE other_owner(const Heap& heap, const void* block);

}  // namespace secheap::hook
