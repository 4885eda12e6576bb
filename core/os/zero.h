#pragma once

#include "base/vector.h"
#include "os/pages.h"
#include "os/platform.h"

namespace secheap::os {

// Gives the pages back, and has them read as zero on every system.
inline void zero_and_discard(char* start, size_t size) {
  if constexpr (kIsWindows) wipe(start, size);
  discard(start, size);
}

// Calls visit(start, size) for each run of pages that may hold something.
template <class Visit>
void for_each_resident_run(char* start, size_t size, Visit visit) {
  constexpr size_t kBatch = 256;
  for (size_t done = 0; done < size; done += kBatch * kPageSize) {
    bool resident[kBatch];
    const size_t pages = smaller(kBatch, (size - done) / kPageSize);
    find_resident(start + done, pages * kPageSize, resident);
    for (size_t from = 0, to = 0; from < pages; from = ++to) {
      while (to < pages && resident[to]) ++to;
      if (to > from) visit(start + done + from * kPageSize, (to - from) * kPageSize);
    }
  }
}

// Zeroes whole pages, and brings in none that the program never touched.
inline void wipe_resident(char* start, size_t size) {
  char* done = start;
  // What is not resident may be swapped out.
  const auto discard_up_to = [&done](char* end) {
    if (end > done) discard(done, static_cast<size_t>(end - done));
  };
  for_each_resident_run(start, size, [&](char* run, size_t run_size) {
    discard_up_to(run);
    wipe(run, run_size);
    done = run + run_size;
  });
  discard_up_to(start + size);
}

}  // namespace secheap::os
