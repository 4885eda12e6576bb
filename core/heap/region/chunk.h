// A chunk is 2 MiB of address space that begins and ends with a guard page. Bags and spans live in chunks.
#pragma once

#include "heap/region/budgets.h"
#include "heap/region/region.h"
#include "heap/region/regions.h"
#include "os/placement.h"

namespace secheap::heap {

inline constexpr size_t kChunkSize = 2 * kMiB;
inline constexpr size_t kChunkPages = kChunkSize / kPageSize;

class Chunk : public Region {
 public:
  // Maps a chunk of a derived class, and enters it in the page map. Null when memory has run out.
  template <class Derived, class... Arguments>
  static Derived* create(Regions& regions, Arguments... arguments) {
    auto* chunk = os::create<Derived>(arguments...);
    if (chunk == nullptr || chunk->map(regions, sizeof(Derived))) return chunk;
    os::destroy(chunk);
    return nullptr;
  }
  void destroy(Regions& regions) {
    regions.remove(*this);
    regions.usage.count_mapped(-static_cast<ptrdiff_t>(kChunkSize));
    page_map.set(base_, kChunkSize, nullptr);
    dispose_of(*this);
  }

  [[nodiscard]] char* base() const { return base_; }

  [[nodiscard]] AddressRange reservation() const final { return {address_of(base_), kChunkSize}; }
  void dispose() final {
    os::release(base_, kChunkSize);
    guard_budget.give_back(guards_drawn_);
    os::free_metadata(this, record_size_);
  }

  // False if the page stays an ordinary one.
  bool add_random_guard(size_t page) {
    return guard_budget.place(base_ + page * kPageSize, kPageSize, GuardNeed::kRandom, guards_drawn_);
  }

 protected:
  using Region::Region;
  ~Chunk() = default;

 private:
  bool map(Regions& regions, size_t record_size) {
    record_size_ = record_size;
    base_ = os::map_in(os::Zone::kChunks, kChunkSize);
    if (base_ == nullptr) return false;
    if (!page_map.set(base_, kChunkSize, this)) {
      os::release(base_, kChunkSize);
      return false;
    }
    // The first page usually shares its mapping with the last of the chunk before, so the two count as one.
    if (guard_budget.place(base_ + kChunkSize - kPageSize, kPageSize, GuardNeed::kRequired, guards_drawn_)) {
      if (!os::guard(base_, kPageSize, guards_drawn_ == 0))
        guard_budget.place(base_, kPageSize, GuardNeed::kRequired, guards_drawn_);
    }
    regions.usage.count_mapped(kChunkSize);
    regions.add(*this);
    return true;
  }

  char* base_ = nullptr;
  size_t record_size_ = 0;
  size_t guards_drawn_ = 0;
};

}  // namespace secheap::heap
