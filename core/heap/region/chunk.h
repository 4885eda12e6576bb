// A chunk is 2 MiB of address space that begins and ends with a guard page. Bags and spans live in chunks.
#pragma once

#include "heap/region/regions.h"

namespace secheap::heap {

inline constexpr size_t kChunkSize = 2 * kMiB;
inline constexpr size_t kChunkPages = kChunkSize / os::kPageSize;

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
  void destroy(Regions& regions);

  [[nodiscard]] char* base() const { return base_; }

  [[nodiscard]] AddressRange reservation() const final { return {address_of(base_), kChunkSize}; }
  void dispose() final;
  // False if the page stays an ordinary one.
  bool add_random_guard(size_t page);

 protected:
  using Region::Region;
  ~Chunk() = default;

 private:
  bool map(Regions& regions, size_t record_size);

  char* base_ = nullptr;
  size_t record_size_ = 0;
  size_t guards_drawn_ = 0;
};

}  // namespace secheap::heap
