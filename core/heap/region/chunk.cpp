#include "heap/region/chunk.h"

#include "heap/region/budgets.h"
#include "heap/region/region.h"
#include "os/placement.h"

namespace secheap::heap {

bool Chunk::map(Regions& regions, size_t record_size) {
  record_size_ = record_size;
  base_ = os::map_in(os::Zone::kChunks, kChunkSize);
  if (base_ == nullptr) return false;
  if (!page_map.set(base_, kChunkSize, this)) {
    os::release(base_, kChunkSize);
    return false;
  }
  // The first page usually shares its mapping with the last of the chunk before, so the two count as one.
  if (guard_budget.place(base_ + kChunkSize - os::kPageSize, os::kPageSize, GuardNeed::kRequired,
                         guards_drawn_)) {
    if (!os::guard(base_, os::kPageSize, guards_drawn_ == 0))
      guard_budget.place(base_, os::kPageSize, GuardNeed::kRequired, guards_drawn_);
  }
  regions.usage.count_mapped(kChunkSize);
  regions.add(*this);
  return true;
}

void Chunk::destroy(Regions& regions) {
  regions.remove(*this);
  regions.usage.count_mapped(-static_cast<ptrdiff_t>(kChunkSize));
  page_map.set(base_, kChunkSize, nullptr);
  dispose_of(*this);
}

void Chunk::dispose() {
  os::release(base_, kChunkSize);
  guard_budget.give_back(guards_drawn_);
  os::free_metadata(this, record_size_);
}

bool Chunk::add_random_guard(size_t page) {
  return guard_budget.place(base_ + page * os::kPageSize, os::kPageSize, GuardNeed::kRandom, guards_drawn_);
}

}  // namespace secheap::heap
