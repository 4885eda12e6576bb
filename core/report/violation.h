// A violation as a value. The heap diagnoses; the sinks format.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap {

enum class Kind : uint8_t {
  kDoubleFree,
  kInvalidFree,
  kOverflow,
  kUnderflow,
  kOverRead,
  kUseAfterFree,
  kSizeMismatch,
  kWrongHeap,
};

enum class Noticed : uint8_t { kAtAccess, kAtCopy, kAtFree, kAtRealloc, kAtReuse, kAtNeighbourFree, kAtExit };

// Names a stack in the store of report/stacks.h. Zero is no stack.
using StackId = uint32_t;

struct Stacks {
  StackId allocated = 0;
  StackId freed = 0;
};

struct Violation {
  Kind kind;
  Noticed noticed;
  const void* address;          // The pointer that was passed, or the first bad byte.
  const void* block = nullptr;  // Null if the address belongs to no known block.
  size_t size = 0;              // The block's requested size.
  Stacks stacks = {};
  const char* note = nullptr;  // What else is known, as a short phrase.
  uintptr_t instruction = 0;   // The faulting instruction, if there is one. The frames start there.
};

}  // namespace secheap
