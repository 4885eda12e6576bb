// Allocators and pools that a program has brought along.
#pragma once

#include "engine/inline.h"
#include "engine/module.h"

namespace secheap::hook {

// Before any module is met. `is_late` says that the program's code has run already.
void set_pool_switches(bool is_late);

// Replaces the module's allocator, or tells `status` of it.
void meet_private_allocator(const Module& module, Threads threads);
void forget_private_allocator(const Module& module);

}  // namespace secheap::hook
