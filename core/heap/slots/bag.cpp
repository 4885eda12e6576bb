// A bag's layout, and its blocks as the page map's users see them.
#include "heap/slots/bag.h"

#include "heap/region/diagnosis.h"
#include "quarantine/scrub.h"
#include "report/report.h"

namespace secheap::heap {

Bag* Bag::create(const BagExtent& extent, size_t size_class, Random& random) {
  const size_t stride = kStrides[size_class];
  const size_t alignment = alignment_of(size_class);
  const size_t usable = bag_size_for(size_class) - alignment;
  const size_t count = usable / stride;
  const size_t words = (count + 63) / 64;
  const size_t bitmaps_at = align_up(sizeof(Bag) + (count + 2 * kNeighbours) * sizeof(Record), kCacheLine);
  const size_t unmarked_at = bitmaps_at + words * sizeof(Bitmaps);
  const size_t stacks_at =
      unmarked_at + (active_options().pointer_sweep != 0 ? (2 * words + 2) * sizeof(uint64_t) : 0);
  const size_t checksums_at = stacks_at + (recorded_depth() != 0 ? count * sizeof(Stacks) : 0);
  const size_t metadata_size = checksums_at + (sums_freed_blocks() ? count * sizeof(uint32_t) : 0);
  auto* memory = static_cast<char*>(os::allocate_metadata(metadata_size));
  if (memory == nullptr) return nullptr;

  Bag* bag = new (memory) Bag;
  bag->size_class = static_cast<uint8_t>(size_class);
  bag->slot_count = static_cast<uint16_t>(count);
  bag->stride = static_cast<uint32_t>(stride);
  bag->first = extent.base + alignment * (1 + random.below(usable % stride / alignment + 1));
  bag->origin = static_cast<uint32_t>(address_of(bag->first) - kNeighbours * stride);
  bag->reciprocal = (uint64_t{1} << 40) / stride + 1;
  bag->extent = extent;
  bag->bitmaps_ = reinterpret_cast<Bitmaps*>(memory + bitmaps_at);
  if (unmarked_at != stacks_at) bag->unmarked_bits = reinterpret_cast<uint64_t*>(memory + unmarked_at) + 1;
  if (stacks_at != checksums_at) bag->stacks_ = reinterpret_cast<Stacks*>(memory + stacks_at);
  if (checksums_at != metadata_size) bag->checksums_ = reinterpret_cast<uint32_t*>(memory + checksums_at);
  bag->metadata_size_ = static_cast<uint32_t>(metadata_size);
  for (size_t word = 0; word < words; ++word) bag->bitmaps_[word].unusable = ~uint64_t{0};

  const auto mark_absent = [](Record* from, const Record* to) {
    for (; from < to; ++from) from->word.store(kAbsentBit, std::memory_order_relaxed);
  };
  Record* records = &bag->record(0);
  mark_absent(records - kNeighbours, records);
  mark_absent(records + count, records + count + kNeighbours);
  for (uint64_t units = extent.guarded; units != 0; units &= units - 1) {
    size_t from = 0;
    size_t to = 0;
    bag->slots_in_unit(static_cast<size_t>(std::countr_zero(units)), from, to);
    mark_absent(records + from, records + to);
  }
  return bag;
}

void Bag::dispose() { os::free_metadata(this, metadata_size_, !keeps_metadata); }

void Bag::slots_in_unit(size_t unit, size_t& from, size_t& to) const {
  const auto lead = static_cast<size_t>(first - 1 - extent.base);
  const size_t start = unit * unit_size();
  const size_t end = start + unit_size();
  to = end <= lead ? 0 : smaller<size_t>(index_at(end - 1 - lead) + 1, slot_count);
  from = start <= lead ? 0 : smaller(index_at(start - lead), to);
}

Block Bag::block_at(size_t index) const {
  const uint32_t word = record(index).word.load(std::memory_order_acquire);
  if ((word & (kLiveBit | kFreedBit)) == 0) return {BlockState::kVacant};
  return {(word & kLiveBit) != 0 ? BlockState::kLive : BlockState::kFreed,
          record(index).owner_of(word),
          slot(index),
          size_in(word),
          stacks_ == nullptr ? Stacks{} : stacks_[index],
          stride - size_t{1},
          canary_in(word),
          (word & kReportedBit) != 0};
}

Block Bag::find(const void* address) const {
  const size_t offset = address_of(address) + 1 - address_of(first);
  return offset < size_t{slot_count} * stride ? block_at(index_at(offset)) : Block{BlockState::kVacant};
}

Block Bag::next_block(Owner owner, const void* after) const {
  const size_t end = carved();
  size_t index = after == nullptr ? 0 : index_at(address_of(after) - address_of(first)) + 1;
  for (; index < end; ++index) {
    const uint32_t word = record(index).word.load(std::memory_order_acquire);
    if ((word & kLiveBit) != 0 && record(index).owner_of(word) == owner) return block_at(index);
  }
  return {};
}

void Bag::for_each_live_run(const char* from, const char* to, RangeVisitor visit) const {
  constexpr size_t kWidestReadWhole = 288;
  from = larger<const char*>(from, first);
  to = smaller<const char*>(to, slot(carved()));
  if (from >= to || in_use == 0) return;
  // Zeros are read faster than narrow slots are told apart.
  if (stride <= kWidestReadWhole && wipes_freed_blocks()) {
    return for_each_run(~(extent.guarded | purged_), [&](size_t unit, size_t length) {
      const char* start = extent.base + unit * unit_size();
      visit(larger(from, start), smaller(to, start + length * unit_size()));
    });
  }
  for (size_t index = index_at(static_cast<size_t>(from - first)); slot(index) < to; ++index) {
    const uint32_t word = record(index).word.load(std::memory_order_acquire);
    if ((word & kLiveBit) != 0)
      visit(larger<const char*>(from, slot(index)), smaller<const char*>(to, slot(index) + size_in(word)));
  }
}

void Bag::mark_reported(const Block& block) {
  std::atomic<uint32_t>& word = record(index_at(static_cast<size_t>(block.start - first))).word;
  uint32_t seen = word.load(std::memory_order_relaxed);
  if ((seen & kLiveBit) != 0) word.compare_exchange_strong(seen, seen | kReportedBit);
}

void Bag::leak_slot(size_t index) const {
  has_leaked_slots_ = true;
  std::atomic<uint32_t>& word = record(index).word;
  for (uint32_t seen = word;
       (seen & kFreedBit) != 0 && !word.compare_exchange_weak(seen, seen | kLeakedBit);) {
  }
}

const char* Bag::first_write(size_t index) const {
  const uint32_t word = record(index).word.load(std::memory_order_acquire);
  if ((word & kFreedBit) == 0 || is_leaked(word)) return nullptr;
  return find_write(slot(index) - 1, footprint(size_in(word), stride),
                    checksums_ == nullptr ? kNoChecksum : checksums_[index]);
}

void Bag::check_free_slot(size_t index, Noticed noticed) const {
  const char* written = first_write(index);
  if (written == nullptr) return;
  const Block block = block_at(index);
  if (checksums_ != nullptr) {
    written = block.start;
    checksums_[index] = kNoChecksum;
  }
  report(write_to_freed(block, written, noticed));
  if (!violation_policy().reuses_misused_blocks) leak_slot(index);
}

}  // namespace secheap::heap
