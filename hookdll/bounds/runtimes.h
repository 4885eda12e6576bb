// Bounded copies: hooks on memcpy and its family, in each C runtime DLL. Callers hold the loader lock.
#pragma once

#include "engine/inline.h"
#include "engine/module.h"

namespace secheap::hook {

bool is_c_runtime(const Module& module);

// Hooks a C runtime, and any module's imports of the functions that could not be patched. Does nothing if the
// options ask for no bounds.
void bound_copies(const Module& module, Threads threads);

// For a module that is being unloaded.
void unbound_copies(const Module& module);

}  // namespace secheap::hook
