#pragma once

#include "engine/module.h"

namespace secheap::hook {

// Whether the module brings an allocator that takes its memory straight from the system, past every heap
// hook.
bool has_private_allocator(const Module& module);

}  // namespace secheap::hook
