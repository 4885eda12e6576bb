#include "heap/region/chunk.h"

#include "heap/region/guards.h"
#include "os/placement.h"

namespace secheap::heap {

bool Chunk::map() {
  base_ = os::map_in(os::Zone::kChunks, kChunkSize);
  if (base_ == nullptr) return false;
  if (!page_map.set(base_, kChunkSize, this)) {
    os::release(base_, kChunkSize);
    return false;
  }
  // The first page usually shares its mapping with the last of the chunk before, so the two count as one.
  if (place_guard(base_ + kChunkSize - os::kPageSize, os::kPageSize, GuardNeed::kRequired, guards_drawn_)) {
    if (!os::guard(base_, os::kPageSize, guards_drawn_ == 0))
      place_guard(base_, os::kPageSize, GuardNeed::kRequired, guards_drawn_);
  }
  count_mapped(kChunkSize);
  enlist(*this);
  return true;
}

void Chunk::unmap() {
  delist(*this);
  page_map.set(base_, kChunkSize, nullptr);
  os::release(base_, kChunkSize);
  return_guards(guards_drawn_);
  count_mapped(-static_cast<ptrdiff_t>(kChunkSize));
}

bool Chunk::add_random_guard(size_t page) {
  return place_guard(base_ + page * os::kPageSize, os::kPageSize, GuardNeed::kRandom, guards_drawn_);
}

}  // namespace secheap::heap
