// A chunk cut into extents for bags of one size. The page map names it where an extent is vacant.
#pragma once

#include "heap/region/chunk.h"
#include "heap/slots/bag.h"

namespace secheap::heap {

class BagChunk final : public Chunk {
 public:
  explicit BagChunk(size_t bag_size)
      : Chunk(RegionKind::kOther), bag_size_(bag_size), vacant_(all_extents()) {}

  [[nodiscard]] bool is_full() const { return vacant_ == 0; }
  [[nodiscard]] bool is_vacant() const { return vacant_ == all_extents(); }
  [[nodiscard]] size_t bag_size() const { return bag_size_; }

  BagExtent take_extent(Random& random);
  // `last_bag` is null if the extent has not had one since it was taken.
  void vacate(const Bag* last_bag, char* extent);

  // A vacant extent still knows where its last bag's slots were, so that a late double free gets its name.
  [[nodiscard]] Block find(const void* address) const override;
  void dispose() override;

  Link<BagChunk> link;

 private:
  static constexpr size_t kMostExtents = kChunkSize / bag_size_for(0);

  struct LastUse {
    char* first;
    size_t stride;
    size_t extent;
  };

  [[nodiscard]] uint32_t all_extents() const { return (1U << (kChunkSize / bag_size_)) - 1; }
  void lay_guards(size_t index, Random& random);

  size_t bag_size_;
  uint32_t vacant_;
  uint32_t prepared_ = 0;
  uint64_t guarded_[kMostExtents]{};
  LastUse last_use_[kMostExtents]{};
};

}  // namespace secheap::heap
