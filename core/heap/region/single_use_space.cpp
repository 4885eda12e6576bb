#include "heap/region/single_use_space.h"

#include <utility>

#include "heap/region/budgets.h"
#include "os/pages.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

// Addresses are kept as numbers, so that this also compiles for 32 bits, where it never runs.
constexpr uint64_t kTiB = uint64_t{1} << 40;
constexpr uint64_t kZoneSize = uint64_t{1} << 32;  // What one leaf of the page map covers.
// The space lies above the heap's other zones and below where the system maps things. Linux loads programs,
// and grows their break, in the gap.
constexpr uint64_t kLowest = 64 * kTiB;
constexpr uint64_t kGapStart = 85 * kTiB;
constexpr uint64_t kGapEnd = 88 * kTiB;
constexpr uint64_t kHighest = 124 * kTiB;
constexpr size_t kPieceUnderLimit = 32 * kMiB;
constexpr int kMostRefusals = 64;

char* pointer_at(uint64_t address) { return pointer_to(static_cast<uintptr_t>(address)); }
size_t index_in_zone(uint64_t address) { return static_cast<size_t>(address % kZoneSize / kAliasChunkSize); }
uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

// Calls visit(start, size) for the range's part in each zone.
template <class Visit>
void for_each_zone(uint64_t start, uint64_t size, Visit visit) {
  for (const uint64_t end = start + size; start < end;) {
    const uint64_t part = smaller(end, round_up(start + 1, kZoneSize)) - start;
    visit(start, part);
    start += part;
  }
}

// The first place from `start` on where the range could lie, going round once.
uint64_t next_place(uint64_t start, uint64_t size) {
  if (start < kGapEnd && start + size > kGapStart) return kGapEnd;
  return start + size > kHighest ? kLowest : start;
}

}  // namespace

struct SingleUseSpace::Zone {
  std::atomic<Region*> claimants[kZoneSize / kAliasChunkSize];
  uint64_t retired[kZoneSize / kAliasChunkSize / 64];  // A bit for each alias chunk.
  uint64_t unretired;                                  // Bytes.
  bool is_whole;                                       // All of it is reserved.
  Zone* next_spare;
};

std::atomic<SingleUseSpace::Zone*>& SingleUseSpace::zone_of(uint64_t address) const {
  return zones_[(address - kLowest) / kZoneSize];
}

Block SingleUseSpace::find(const void* address) const {
  if (const Region* region = claimant_of(address)) return region->find(address);
  const uint64_t at = address_of(address);
  if (at >= cursor_.load(std::memory_order_relaxed) && at < reserved_end_.load(std::memory_order_relaxed))
    return {BlockState::kVacant};
  return {BlockState::kFreed, 0, align_down(static_cast<const char*>(address), kMinAlignment)};
}

void SingleUseSpace::count_retired(uint64_t start, uint64_t size) {
  for_each_zone(start, size, [this](uint64_t at, uint64_t part) {
    Zone* zone = zone_of(at).load(std::memory_order_relaxed);
    zone->unretired -= part;
    for (size_t chunk = index_in_zone(at); chunk < index_in_zone(at) + part / kAliasChunkSize; ++chunk)
      zone->retired[chunk / 64] |= uint64_t{1} << (chunk % 64);
    if (zone->is_whole && releases_addresses_) os::release(pointer_at(at), static_cast<size_t>(part));
    if (zone->unretired != 0) return;
    // In one piece it also loses its upper page tables, or on Windows its many reservations.
    if (zone->is_whole && !releases_addresses_)
      os::retire_range(pointer_at(at - at % kZoneSize), static_cast<size_t>(kZoneSize));
    zone_of(at).store(nullptr, std::memory_order_relaxed);
    std::memset(zone->retired, 0, sizeof zone->retired);
    for (std::atomic<Region*>& claimant : zone->claimants) claimant.store(nullptr, std::memory_order_relaxed);
    zone->next_spare = std::exchange(spare_zones_, zone);
  });
}

bool SingleUseSpace::adopt(uint64_t start, uint64_t size) {
  bool done = true;
  for_each_zone(start, size, [&](uint64_t at, uint64_t part) {
    Zone* zone = zone_of(at).load(std::memory_order_relaxed);
    if (zone == nullptr && spare_zones_ != nullptr)
      zone = std::exchange(spare_zones_, spare_zones_->next_spare);
    if (zone == nullptr) zone = os::create<Zone>();
    done = done && zone != nullptr &&
           (part == kZoneSize ? page_map.set_leaf(pointer_at(at), this)
                              : page_map.set(pointer_at(at), static_cast<size_t>(part), this));
    if (zone == nullptr) return;
    zone->unretired += part;
    zone->is_whole = part == kZoneSize;
    zone_of(at).store(zone, std::memory_order_release);
  });
  return done;
}

bool SingleUseSpace::reserve_more(size_t wanted) {
  if (zones_ == nullptr) {
    zones_ = static_cast<std::atomic<Zone*>*>(
        os::allocate_metadata((kHighest - kLowest) / kZoneSize * sizeof(Zone*)));
    if (zones_ == nullptr) return false;
    uint32_t draw = 0;
    os::entropy(&draw, sizeof draw);
    reserved_end_ = cursor_ = kLowest + draw % ((kHighest - kLowest) / kZoneSize) * kZoneSize;
  }
  // Under a limit, most of the addresses are left to the program.
  const size_t limit = os::memory_limit();
  const uint64_t unit = limit == SIZE_MAX && !releases_addresses_ ? kZoneSize : kPieceUnderLimit;
  const uint64_t size = round_up(wanted, unit);
  if (size > kGapStart - kLowest || reserved_bytes_ + size > limit / 4) return false;

  uint64_t start = round_up(reserved_end_, unit);
  for (int refusals = 0;; ++refusals, start = round_up(start + size, kZoneSize)) {
    start = next_place(start, size);
    // Reserved addresses are refused anyway. This keeps a second round from even trying.
    const uint64_t step = (start + kHighest - kLowest - reserved_end_) % (kHighest - kLowest) + size;
    if (refusals == kMostRefusals || bytes_passed_ + step > kHighest - kLowest) return false;
    if (!os::reserve_at(pointer_at(start), static_cast<size_t>(size))) continue;
    bytes_passed_ += step;
    break;
  }
  reserved_bytes_ += size;
  if (!adopt(start, size)) return false;
  count_retired(cursor_, reserved_end_ - cursor_);
  cursor_ = start;
  reserved_end_ = start + size;
  return true;
}

char* SingleUseSpace::take(size_t size) {
  const os::Lock lock(mutex_);
  const bool needs_more = reserved_end_ - cursor_ < size;
  // An absurd request must neither use up the space nor end the profile.
  if (needs_more && size > kPieceUnderLimit && !system_could_serve(size)) return nullptr;
  if (!mapping_budget.take(2, MappingBudget::Need::kToAllocate)) return nullptr;
  if ((needs_more && !reserve_more(size)) ||
      !os::split_reservation(pointer_at(cursor_), size, static_cast<size_t>(reserved_end_ - cursor_))) {
    mapping_budget.give_back(2);
    mapping_budget.fall_back("there are no fresh addresses left");
    return nullptr;
  }
  return pointer_at(cursor_.fetch_add(size));
}

void SingleUseSpace::retire(char* start, size_t size) {
  os::retire_range(start, size);
  mapping_budget.give_back(2);
  const os::Lock lock(mutex_);
  count_retired(address_of(start), size);
}

void SingleUseSpace::release_idle_addresses() {
  const os::Lock lock(mutex_);
  if (zones_ == nullptr || std::exchange(releases_addresses_, true)) return;
  for (uint64_t start = kLowest; start < kHighest; start += kZoneSize) {
    if (!page_map.is_uniform(pointer_at(start))) continue;
    reserved_bytes_ -= kZoneSize;
    const Zone* zone = zone_of(start).load(std::memory_order_relaxed);
    if (zone == nullptr) os::release(pointer_at(start), static_cast<size_t>(kZoneSize));
    for (size_t chunk = 0; zone != nullptr && chunk < kZoneSize / kAliasChunkSize; ++chunk) {
      if ((zone->retired[chunk / 64] >> (chunk % 64) & 1) != 0)
        os::release(pointer_at(start + chunk * kAliasChunkSize), kAliasChunkSize);
    }
  }
  count_retired(cursor_, reserved_end_ - cursor_);
  cursor_ = reserved_end_.load();
}

void SingleUseSpace::claim(const char* start, size_t size, Region* region) {
  for (uint64_t at = address_of(start); at < address_of(start) + size; at += kAliasChunkSize) {
    if (Zone* zone = zone_of(at).load(std::memory_order_relaxed))
      zone->claimants[index_in_zone(at)].store(region, std::memory_order_release);
  }
}

void SingleUseSpace::disclaim(const char* start, size_t size) {
  const os::Lock lock(mutex_);
  claim(start, size, nullptr);
}

Region* SingleUseSpace::claimant_of(const void* address) const {
  const Zone* zone = zone_of(address_of(address)).load(std::memory_order_acquire);
  return zone == nullptr
             ? nullptr
             : zone->claimants[index_in_zone(address_of(address))].load(std::memory_order_acquire);
}

void SingleUseSpace::note_opened(char* page) {
  if (page_map.find(page) != this || claimant_of(page) != nullptr) return;
  const os::Lock lock(mutex_);
  char* oldest = std::exchange(opened_pages_[opened_count_++ % std::size(opened_pages_)], page);
  if (oldest != nullptr && oldest != page && claimant_of(oldest) == nullptr) os::decommit(oldest, kPageSize);
}

}  // namespace secheap::heap
