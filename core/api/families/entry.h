// How a function of another allocator is described.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap::families {

enum class Action : uint8_t {
  kAllocate,
  kResize,
  kResizeThrough,  // Its block is the address of a pointer, which it updates. It returns an error number.
  kResizeInPlace,  // Returns the size that the block then has.
  kExpand,         // Returns the block, or null if it would have to move.
  kRelease,
  kMeasure,
  kMeasureEnclosing,
  kDescribe,  // Fills in Firefox's jemalloc_ptr_info_t.
  kGoodSize,
  kOwn,      // True for SecHeap's blocks.
  kDisown,   // False for them.
  kControl,  // jemalloc's mallctl, whose new value may be a list of blocks.
  kOpenArena,
  kCloseArena,
  kYield,  // The program picks the heap for the calls that follow, so those stay its allocator's.
};

enum Trait : uint16_t {
  kRequired = 1,
  kZeroed = 2,
  kPageAligned = 4,
  kWholePages = 8,
  kNeedsBlock = 16,  // It takes no null, and may keep a block where it is whatever its flags say.
  kFreesOnFailure = 32,
  kAnyOwner = 64,  // A program may define it to put a header before each block.
  kStdcall = 128,
  kHot = 256,  // It gets code of its own.
};

inline constexpr size_t kMostArguments = 6;

// `shape` has a letter for each argument:
//
//   s size    n count    a alignment    p block          t text          l the text's greatest length
//   f jemalloc's flags   w HeapAlloc's  r Firefox's arena               o where the result goes
//   x extra size that is welcome        z must be zero   h a heap of the allocator's own    _ ignored
//
// The texts are arrays, so that the loader has nothing to relocate.
struct Entry {
  char name[64];
  char shape[kMostArguments + 1];
  Action action;
  uint16_t traits = 0;

  [[nodiscard]] constexpr bool has(Trait trait) const { return (traits & trait) != 0; }
  // The place of that argument, or the number of them all.
  [[nodiscard]] constexpr size_t place_of(char letter) const {
    size_t at = 0;
    while (shape[at] != '\0' && shape[at] != letter) ++at;
    return at;
  }
  [[nodiscard]] constexpr size_t arity() const { return place_of('\0'); }
  [[nodiscard]] constexpr bool takes(char letter) const { return place_of(letter) != arity(); }
};

}  // namespace secheap::families
