#pragma once

#include "base/vector.h"
#include "os/pages.h"
#include "os/platform.h"

namespace secheap::os {

// Zeroes any range, on every system, and gives its whole pages back.
inline void zero_and_discard(char* start, size_t size) {
  char* first = align_up(start, kPageSize);
  char* last = align_down(start + size, kPageSize);
  if (!kIsWindows && first < last && discard(first, static_cast<size_t>(last - first))) {
    wipe(start, static_cast<size_t>(first - start));
    wipe(last, static_cast<size_t>(start + size - last));
    return;
  }
  wipe(start, size);
  if (kIsWindows && first < last) discard(first, static_cast<size_t>(last - first));
}

// Copies into memory that reads as zero, and leaves its pages untouched where there is nothing but zeros.
inline void copy_sparsely(char* to, const char* from, size_t size) {
  for (size_t done = 0, piece = 0; done < size; done += piece) {
    piece = smaller(kPageSize - address_of(to + done) % kPageSize, size - done);
    if (!is_zero(from + done, piece)) std::memcpy(to + done, from + done, piece);
  }
}

}  // namespace secheap::os
