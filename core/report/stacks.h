// A bounded store of stacks, without duplicates.
#pragma once

#include <span>

#include "report/violation.h"

namespace secheap {

// Captures up to `depth` frames of the caller. Takes no lock. Zero when the store is full.
StackId record_stack(size_t depth);
StackId store_stack(std::span<const uintptr_t> frames);

std::span<const uintptr_t> frames_of(StackId stack);

}  // namespace secheap
