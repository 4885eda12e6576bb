// A violation as a value. The heap diagnoses; the sinks format.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>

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
  kCrash,  // An unhandled fault that is no known heap bug. It is only logged.
};

enum class Noticed : uint8_t { kAtAccess, kAtCopy, kAtFree, kAtRealloc, kAtReuse, kAtNeighbourFree, kAtExit };
// At these moments the current stack is unrelated code, and says nothing of the bug.
inline constexpr Noticed kLateMoments[] = {Noticed::kAtReuse, Noticed::kAtNeighbourFree, Noticed::kAtExit};

// Names a stack in the store of report/stacks.h. Zero is no stack.
using StackId = uint32_t;

// The top bits of a block's stacks say what `tolerate` has done for it. See report/mitigation.h.
inline constexpr unsigned kMitigationShift = 28;
inline constexpr StackId kPadded = 1U << kMitigationShift;
inline constexpr StackId kDelayed = 2U << kMitigationShift;
inline constexpr StackId kPaddedOrDelayed = kPadded | kDelayed;
inline constexpr StackId kStillDelayed = 4U << kMitigationShift;  // The freed block has its contents.

constexpr StackId mitigation_for(Kind kind) {
  if (kind == Kind::kOverflow || kind == Kind::kOverRead) return kPadded;
  return kind == Kind::kUseAfterFree ? kDelayed : 0;
}

// The bytes behind a padded block that belong to no other.
constexpr size_t padding_for(size_t size) { return size < 3840 ? size + 256 : 4096; }

struct Stacks {
  StackId allocated = 0;
  StackId freed = 0;

  [[nodiscard]] bool is_padded() const { return (allocated & kPadded) != 0; }
  [[nodiscard]] bool is_still_delayed() const { return (freed & kStillDelayed) != 0; }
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
  // For a bad access: it stays within the block's own room, so keeping that out of use contains it.
  bool is_confined = false;
  // Enforcement can get past it only if the block has the mitigation for its kind, which this one lacks.
  bool lacks_mitigation = false;
  // The program cannot get past the access, in any stage.
  bool is_fatal = false;

  // Whether the program can carry on with every other block unharmed. A bad free is just not done.
  [[nodiscard]] bool is_containable() const {
    return is_confined || kind == Kind::kDoubleFree || kind == Kind::kInvalidFree ||
           kind == Kind::kSizeMismatch || kind == Kind::kWrongHeap;
  }
  [[nodiscard]] bool is_late() const {
    return std::ranges::find(kLateMoments, noticed) != std::end(kLateMoments);
  }
};

}  // namespace secheap
