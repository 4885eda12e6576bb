// A bounded store of stacks, without duplicates, and the modules in which their frames lie.
#pragma once

#include <span>
#include <string_view>

#include "report/scratch.h"
#include "report/violation.h"

namespace secheap {

// Captures up to `depth` frames of the caller. Takes no lock. Zero when the store is full.
StackId record_stack(size_t depth);
StackId store_stack(std::span<const uintptr_t> frames);

std::span<const uintptr_t> frames_of(StackId stack);

SECHEAP_INLINE uint64_t hash_of_stack(std::span<const uintptr_t> frames) {
  uint64_t hash = 0;
  for (const uintptr_t frame : frames) hash = std::rotl(hash, 19) + frame;
  return (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
}

// Frames are return addresses. This finds the call before one, which is what a symboliser should be given.
// False if it is in no module.
bool locate_frame(uintptr_t frame, os::Location& location);
// As locate_frame(), but into `buffers.location` and with a full path.
bool locate_frame_fully(uintptr_t frame, Buffers& buffers);

// Whether this file name is that of a C or C++ runtime, the loader, or a library through which those reach
// the heap. It knows those of both systems, since logs are read anywhere.
bool is_runtime_module(std::string_view name);

}  // namespace secheap
