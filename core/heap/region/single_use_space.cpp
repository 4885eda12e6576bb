#include "heap/region/single_use_space.h"

#include <utility>

#include "heap/region/mapping_budget.h"
#include "os/lock.h"
#include "os/system.h"
#include "os/views.h"

namespace secheap::heap::alias {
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

struct Zone {
  std::atomic<Region*> claimants[kZoneSize / kSheetSize];
  uint64_t retired[kZoneSize / kSheetSize / 64];  // A bit for each sheet.
  uint64_t unretired;                             // Bytes.
  bool is_whole;                                  // All of it is reserved.
};

// The page map leads here from all of the space, so that it need not grow.
class Space final : public Region {
 public:
  constexpr Space() = default;

  [[nodiscard]] const Region* part_at(const void* address) const override { return claimant_of(address); }
  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner /*owner*/, const void* /*after*/) const override { return {}; }
  void retire(ThreadCache& cache, const Block& block, Retirement retirement) override {
    claimant_of(block.start)->retire(cache, block, retirement);
  }
  bool resize(const Block& block, size_t size, bool insist) override {
    return claimant_of(block.start)->resize(block, size, insist);
  }
  void mark_reported(const Block& block) override {
    if (Region* region = claimant_of(block.start)) region->mark_reported(block);
  }
  void move_contents(const Block& block, char* to, size_t size) override {
    claimant_of(block.start)->move_contents(block, to, size);
  }
};

constinit Space space;
constinit os::Mutex space_mutex;
constinit std::atomic<Zone*>* zones = nullptr;
// Reserved, and not yet handed out.
constinit std::atomic<uint64_t> cursor{0};
constinit std::atomic<uint64_t> reserved_end{0};
constinit uint64_t reserved_bytes = 0;
constinit uint64_t bytes_passed = 0;
constinit bool keeps_whole_zones = true;

constinit char* opened_pages[1024]{};
constinit size_t opened_count = 0;

char* pointer_at(uint64_t address) { return pointer_to(static_cast<uintptr_t>(address)); }
std::atomic<Zone*>& zone_of(uint64_t address) { return zones[(address - kLowest) / kZoneSize]; }
size_t index_in_zone(uint64_t address) { return static_cast<size_t>(address % kZoneSize / kSheetSize); }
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

Block Space::find(const void* address) const {
  if (const Region* region = claimant_of(address)) return region->find(address);
  const uint64_t at = address_of(address);
  if (at >= cursor.load(std::memory_order_relaxed) && at < reserved_end.load(std::memory_order_relaxed))
    return {BlockState::kVacant};
  return {BlockState::kFreed, 0, align_down(static_cast<const char*>(address), kMinAlignment)};
}

void count_retired(uint64_t start, uint64_t size) {
  for_each_zone(start, size, [](uint64_t at, uint64_t part) {
    Zone* zone = zone_of(at).load(std::memory_order_relaxed);
    zone->unretired -= part;
    for (size_t sheet = index_in_zone(at); sheet < index_in_zone(at) + part / kSheetSize; ++sheet)
      zone->retired[sheet / 64] |= uint64_t{1} << (sheet % 64);
    if (zone->is_whole && !keeps_whole_zones) os::release(pointer_at(at), static_cast<size_t>(part));
    if (zone->unretired != 0) return;
    // In one piece it also loses its upper page tables, or on Windows its many reservations.
    if (zone->is_whole && keeps_whole_zones)
      os::retire_range(pointer_at(at - at % kZoneSize), static_cast<size_t>(kZoneSize));
    zone_of(at).store(nullptr, std::memory_order_relaxed);
    os::destroy(zone);
  });
}

bool adopt(uint64_t start, uint64_t size) {
  bool done = true;
  for_each_zone(start, size, [&done](uint64_t at, uint64_t part) {
    Zone* zone = zone_of(at).load(std::memory_order_relaxed);
    if (zone == nullptr) zone = os::create<Zone>();
    done = done && zone != nullptr &&
           (part == kZoneSize ? page_map.set_leaf(pointer_at(at), &space)
                              : page_map.set(pointer_at(at), static_cast<size_t>(part), &space));
    if (zone == nullptr) return;
    zone->unretired += part;
    zone->is_whole = part == kZoneSize;
    zone_of(at).store(zone, std::memory_order_release);
  });
  return done;
}

// The first place from `start` on where the range could lie, going round once.
uint64_t next_place(uint64_t start, uint64_t size) {
  if (start < kGapEnd && start + size > kGapStart) return kGapEnd;
  return start + size > kHighest ? kLowest : start;
}

bool reserve_more(size_t wanted) {
  if (zones == nullptr) {
    zones = static_cast<std::atomic<Zone*>*>(
        os::allocate_metadata((kHighest - kLowest) / kZoneSize * sizeof(Zone*)));
    if (zones == nullptr) return false;
    uint32_t draw = 0;
    os::entropy(&draw, sizeof draw);
    reserved_end = cursor = kLowest + draw % ((kHighest - kLowest) / kZoneSize) * kZoneSize;
  }
  // Under a limit, most of the addresses are left to the program.
  const size_t limit = os::address_limit();
  const uint64_t unit = limit == SIZE_MAX && keeps_whole_zones ? kZoneSize : kPieceUnderLimit;
  const uint64_t size = round_up(wanted, unit);
  if (size > kGapStart - kLowest || reserved_bytes + size > limit / 4) return false;

  uint64_t start = round_up(reserved_end, unit);
  for (int refusals = 0;; ++refusals, start = round_up(start + size, kZoneSize)) {
    start = next_place(start, size);
    // Reserved addresses are refused anyway. This keeps a second round from even trying.
    const uint64_t step = (start + kHighest - kLowest - reserved_end) % (kHighest - kLowest) + size;
    if (refusals == kMostRefusals || bytes_passed + step > kHighest - kLowest) return false;
    if (!os::reserve_at(pointer_at(start), static_cast<size_t>(size))) continue;
    bytes_passed += step;
    break;
  }
  reserved_bytes += size;
  if (!adopt(start, size)) return false;
  count_retired(cursor, reserved_end - cursor);
  cursor = start;
  reserved_end = start + size;
  return true;
}

// An absurd request must neither use up the space nor end the profile.
bool system_could_serve(size_t size) {
  char* trial = os::map(size);
  if (trial != nullptr) os::release(trial, size);
  return trial != nullptr;
}

void set_claimant(const char* start, size_t size, Region* region) {
  for (uint64_t at = address_of(start); at < address_of(start) + size; at += kSheetSize) {
    if (Zone* zone = zone_of(at).load(std::memory_order_relaxed))
      zone->claimants[index_in_zone(at)].store(region, std::memory_order_release);
  }
}

}  // namespace

bool in_space(const void* address) { return page_map.find(address) == &space; }

char* take_addresses(size_t size) {
  const os::Lock lock(space_mutex);
  const bool needs_more = reserved_end - cursor < size;
  if (needs_more && size > kPieceUnderLimit && !system_could_serve(size)) return nullptr;
  if (!take_mappings(2, Need::kToAllocate)) return nullptr;
  if ((needs_more && !reserve_more(size)) ||
      !os::split_reservation(pointer_at(cursor), size, static_cast<size_t>(reserved_end - cursor))) {
    return_mappings(2);
    fall_back("there are no fresh addresses left");
    return nullptr;
  }
  return pointer_at(cursor.fetch_add(size));
}

void retire_addresses(char* start, size_t size) {
  os::retire_range(start, size);
  return_mappings(2);
  const os::Lock lock(space_mutex);
  count_retired(address_of(start), size);
}

void release_idle_addresses() {
  const os::Lock lock(space_mutex);
  if (zones == nullptr || !std::exchange(keeps_whole_zones, false)) return;
  for (uint64_t start = kLowest; start < kHighest; start += kZoneSize) {
    if (!page_map.is_uniform(pointer_at(start))) continue;
    reserved_bytes -= kZoneSize;
    const Zone* zone = zone_of(start).load(std::memory_order_relaxed);
    if (zone == nullptr) os::release(pointer_at(start), static_cast<size_t>(kZoneSize));
    for (size_t sheet = 0; zone != nullptr && sheet < kZoneSize / kSheetSize; ++sheet) {
      if ((zone->retired[sheet / 64] >> (sheet % 64) & 1) != 0)
        os::release(pointer_at(start + sheet * kSheetSize), kSheetSize);
    }
  }
  count_retired(cursor, reserved_end - cursor);
  cursor = reserved_end.load();
}

void claim(const char* start, size_t size, Region* region) { set_claimant(start, size, region); }

void disclaim(const char* start, size_t size) {
  const os::Lock lock(space_mutex);
  set_claimant(start, size, nullptr);
}

Region* claimant_of(const void* address) {
  const Zone* zone = zone_of(address_of(address)).load(std::memory_order_acquire);
  return zone == nullptr
             ? nullptr
             : zone->claimants[index_in_zone(address_of(address))].load(std::memory_order_acquire);
}

void note_opened(char* page) {
  if (!in_space(page) || claimant_of(page) != nullptr) return;
  const os::Lock lock(space_mutex);
  char* oldest = std::exchange(opened_pages[opened_count++ % std::size(opened_pages)], page);
  if (oldest != nullptr && oldest != page && claimant_of(oldest) == nullptr)
    os::decommit(oldest, os::kPageSize);
}

void space_at_fork(os::ForkStep step) { os::hold_across_fork(space_mutex, step); }

}  // namespace secheap::heap::alias
