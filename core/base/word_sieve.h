// Picks out the words that may be pointers into a range.
#pragma once

#include "base/bits.h"

namespace secheap {

struct AddressRange {
  uintptr_t start = 0;
  size_t size = 0;
};

// What `found` needs beyond `count` words.
inline constexpr size_t kSpareWords = 8;

// Copies the words that lie in the range, and returns their number. Meanwhile it fetches as many from
// `ahead`, which may be any address: the processor does not do that across the end of a page.
size_t sift_words(const uintptr_t* words, size_t count, AddressRange range, uintptr_t* found,
                  const char* ahead);

}  // namespace secheap
