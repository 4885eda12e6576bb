#pragma once

#include "engine/module.h"

namespace secheap::hook {

// The name of an allocator that the module brings but does not export, and that takes its memory straight
// from the system. Empty if it has none.
std::string_view hidden_allocator_of(const Module& module);

}  // namespace secheap::hook
