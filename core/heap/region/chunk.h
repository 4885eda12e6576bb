// A chunk is 2 MiB of address space that begins and ends with a guard page. Bags and spans live in chunks.
#pragma once

#include "heap/region/region.h"

namespace secheap::heap {

inline constexpr size_t kChunkSize = 2 * kMiB;
inline constexpr size_t kChunkPages = kChunkSize / os::kPageSize;

class Chunk : public Region {
 public:
  [[nodiscard]] char* base() const { return base_; }

  // Maps the memory and enters it in the page map. False when memory has run out.
  bool map();
  void unmap();

  // False if the page stays an ordinary one.
  bool add_random_guard(size_t page);

 protected:
  Chunk() = default;
  ~Chunk() = default;

 private:
  char* base_ = nullptr;
  size_t guards_drawn_ = 0;
};

}  // namespace secheap::heap
