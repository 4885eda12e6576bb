#include "heap/slots/bag_chunk.h"

#include "config/active.h"

namespace secheap::heap {

BagExtent BagChunk::take_extent(Random& random) {
  uint32_t choice = vacant_;
  for (uint32_t skip = random.below(static_cast<size_t>(std::popcount(vacant_))); skip > 0; --skip)
    choice &= choice - 1;
  const auto index = static_cast<size_t>(std::countr_zero(choice));
  vacant_ &= ~(1U << index);
  if ((prepared_ >> index & 1) == 0) lay_guards(index, random);
  return {this, base() + index * bag_size_, guarded_[index]};
}

void BagChunk::vacate(const Bag* last_bag, char* extent) {
  const size_t index = static_cast<size_t>(extent - base()) / bag_size_;
  if (last_bag != nullptr) last_use_[index] = {last_bag->first, last_bag->stride, last_bag->touched_bytes()};
  page_map.set(extent, bag_size_, this);
  vacant_ |= 1U << index;
}

Block BagChunk::find(const void* address) const {
  const LastUse use = last_use_[(address_of(address) - address_of(base())) / bag_size_];
  const size_t offset = address_of(address) - address_of(use.first);
  if (offset >= use.extent || use.stride == 0) return {BlockState::kVacant};
  return {BlockState::kFreed, 0, use.first + offset / use.stride * use.stride, use.stride - kSlotOverhead};
}

void BagChunk::dispose() {
  unmap();
  os::destroy(this);
}

// An extent keeps its guards from one bag to the next. A guard costs a large class a whole slot or two, so
// those bags get a quarter as many.
void BagChunk::lay_guards(size_t index, Random& random) {
  const size_t unit_pages = bag_size_ / kBagUnits / os::kPageSize;
  const size_t scale = 100 * unit_pages;
  uint64_t guarded = index == 0 ? 1 : 0;
  if ((index + 1) * bag_size_ == kChunkSize) guarded |= uint64_t{1} << (kBagUnits - 1);
  for (size_t unit = 0; unit < kBagUnits; ++unit) {
    if ((guarded >> unit & 1) == 0 && random.below(scale) < active_options().guard_percent &&
        add_random_guard((index * kBagUnits + unit) * unit_pages)) {
      guarded |= uint64_t{1} << unit;
    }
  }
  guarded_[index] = guarded;
  prepared_ |= 1U << index;
}

}  // namespace secheap::heap
