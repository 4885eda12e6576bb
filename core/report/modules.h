// Which module a frame lies in. Frames are return addresses, and each function here finds the call before
// one, which is what a symboliser should be given.
#pragma once

#include <span>
#include <string_view>

#include "report/scratch.h"

namespace secheap {

// False if it is in no module.
bool locate_frame(uintptr_t frame, os::Location& location);
// The same, in `buffers.location` and with a full path.
bool locate_frame_fully(uintptr_t frame, Buffers& buffers);

// Lets these frames be located after their modules have been unloaded. Takes no lock.
void remember_modules(std::span<const uintptr_t> frames);

// Whether this file name is that of a C or C++ runtime, the loader, or a library through which those reach
// the heap. It knows those of both systems, since logs are read anywhere.
bool is_runtime_module(std::string_view name);

}  // namespace secheap
