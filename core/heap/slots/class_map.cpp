#include "heap/slots/class_map.h"

#include "heap/slots/bag.h"
#include "heap/cache/candidates.h"

namespace secheap::heap {
namespace {

constexpr size_t kLargestAlwaysOwn = 128;
// Most lie just above a power of two, since requests of exactly that are common.
constexpr uint32_t kBroadStrides[] = {320, 640, 1280, kLargestSmallStride, 9216, 20480, kLargestStride};

struct Population {
  std::atomic<uint32_t> bags;
  std::atomic<uint32_t> next_census;
};

constinit Population populations[kClassCount]{};

constexpr size_t broad_class_for(size_t size_class) {
  if (kStrides[size_class] <= kLargestAlwaysOwn) return size_class;
  const uint32_t* stride = kBroadStrides;
  while (*stride < kStrides[size_class]) ++stride;
  return class_of(*stride - kSlotOverhead);
}

void route(size_t size_class, size_t to) {
  const size_t first = size_class == 0 ? 0 : kStrides[size_class - 1] / 16;
  for (size_t grain = first; grain < kStrides[size_class] / 16; ++grain) {
    class_map.value[grain].store(static_cast<uint8_t>(to), std::memory_order_relaxed);
  }
}

void take_census(size_t broad) {
  size_t live[kClassCount] = {};
  // The list's lock also keeps two changes of the map apart.
  const RegionWalk walk;
  for (const Region* region = walk.first(); region != nullptr; region = region->region_link.next) {
    const auto* bag = region->is_bag() ? static_cast<const Bag*>(region) : nullptr;
    for (size_t index = 0; bag != nullptr && bag->size_class == broad && index < bag->slot_count; ++index) {
      const uint32_t word = bag->record(index).word.load(std::memory_order_relaxed);
      if ((word & kLiveBit) != 0) ++live[class_of(size_in(word))];
    }
  }
  for (size_t own = 0; own < broad; ++own) {
    const size_t waste = live[own] * (kStrides[broad] - kStrides[own]);
    if (2 * waste < Pool::reserved_bytes(own) || serving_class(kStrides[own] - kSlotOverhead) != broad)
      continue;
    if (!class_map.unseal()) return;
    route(own, own);
    class_map.seal();
  }
}

}  // namespace

void start_class_map() {
  for (size_t size_class = 0; size_class < kClassCount; ++size_class)
    route(size_class, broad_class_for(size_class));
  class_map.seal();
}

void count_bag_gained(size_t size_class) {
  Population& population = populations[size_class];
  const uint32_t bags = population.bags.fetch_add(1, std::memory_order_relaxed) + 1;
  if (bags < population.next_census.load(std::memory_order_relaxed)) return;
  population.next_census.store(bags + 1 + bags / 8, std::memory_order_relaxed);
  if (bags > 1 && kStrides[size_class] > kLargestAlwaysOwn && broad_class_for(size_class) == size_class)
    take_census(size_class);
}

void count_bag_lost(size_t size_class) {
  populations[size_class].bags.fetch_sub(1, std::memory_order_relaxed);
}

}  // namespace secheap::heap
