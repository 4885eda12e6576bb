// Puts a jump at the start of functions. A program calls its own allocator directly, so no symbol would do.
#pragma once

#include <cstdint>

#include "api/families/replacement.h"

namespace secheap::preload {

// All or none; false comes with the cause. The functions have these sizes, and lie in the module that starts
// at `module`. No other thread may exist.
bool patch_functions(std::span<const families::Patch> patches, const size_t* sizes, uintptr_t module,
                     TextWriter& cause);

}  // namespace secheap::preload
