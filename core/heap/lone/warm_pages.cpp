#include "heap/lone/warm_pages.h"

#include <iterator>

#include <utility>

#include "base/vector.h"
#include "heap/region/guards.h"
#include "os/lock.h"
#include "os/pages.h"
#include "os/placement.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

constexpr size_t kSmallestWarm = 512 * kKiB;
constexpr size_t kMostWarmBytes = 64 * kMiB;

// Inaccessible pages lie on both sides.
struct Lot {
  char* start = nullptr;
  size_t size = 0;

  [[nodiscard]] size_t reserved() const { return align_up(size + 2 * os::kPageSize, os::kGranule); }
  void release() const {
    if (start != nullptr) os::release(start - os::kPageSize, reserved());
  }
};

// Only the locks of os/ are taken while this is held.
constinit os::Mutex lot_mutex;
constinit Lot lots[4];
constinit size_t next_lot = 0;
constinit std::atomic<size_t> warm_bytes{0};
// Pages are kept only once a block of the size has been freed before, so that a single large free gives all
// back.
constinit std::atomic<size_t> largest_freed{0};

Lot exchange(Lot& place, Lot lot) {
  warm_bytes.fetch_add(lot.size - place.size, std::memory_order_relaxed);
  return std::exchange(place, lot);
}

size_t distance(size_t a, size_t b) { return larger(a, b) - smaller(a, b); }

// Wiping pages that the program never touched would cost more faults than keeping them saves. This asks the
// bytes and not mincore, which systemd's usual filter of system calls punishes with death.
bool seems_used(const char* body, size_t size) {
  constexpr size_t kProbes = 4;
  size_t used = 0;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    used +=
        is_zero(body + align_down(size / kProbes * probe + size / kProbes / 2, os::kPageSize), os::kPageSize)
            ? 0
            : 1;
  }
  return 2 * used >= kProbes;
}

}  // namespace

void keep_warm(char* body, size_t size) {
  if (os::kIsWindows || size < kSmallestWarm || size > kMostWarmBytes / 2 || os::address_space_is_scarce())
    return;
  if (size > largest_freed.load(std::memory_order_relaxed)) {
    largest_freed.store(size + size / 16, std::memory_order_relaxed);
    return;
  }
  if (!seems_used(body, size)) return;
  Lot lot{nullptr, size};
  char* reservation = os::reserve_in(os::Zone::kLoneBlocks, lot.reserved());
  if (reservation == nullptr) return;
  lot.start = reservation + os::kPageSize;
  if (!os::move_pages(body, size, lot.start, size) || !os::protect(lot.start, size, os::Access::kReadWrite)) {
    lot.release();
    return;
  }
  wipe(lot.start, size);
  drop_warm_pages(larger(warm_bytes.load(std::memory_order_relaxed) + size, kMostWarmBytes) - kMostWarmBytes);
  const os::Lock lock(lot_mutex);
  for (size_t tried = 0; tried < std::size(lots) && lots[next_lot].start != nullptr; ++tried)
    next_lot = (next_lot + 1) % std::size(lots);
  exchange(lots[next_lot], lot).release();
  next_lot = (next_lot + 1) % std::size(lots);
}

bool take_warm(char* body, size_t size) {
  if (size < kSmallestWarm || warm_bytes.load(std::memory_order_relaxed) == 0 ||
      !take_guard(GuardNeed::kRandom))
    return false;
  Lot lot;
  {
    const os::Lock lock(lot_mutex);
    Lot* best = lots;
    for (Lot& other : lots) {
      if (best->start == nullptr ||
          (other.start != nullptr && distance(other.size, size) < distance(best->size, size)))
        best = &other;
    }
    lot = exchange(*best, {});
  }
  const bool moved = lot.start != nullptr && os::move_pages(lot.start, smaller(lot.size, size), body, size);
  lot.release();
  if (!moved) return_guards(1);
  return moved;
}

void drop_warm_pages(size_t bytes) {
  if (warm_bytes.load(std::memory_order_relaxed) == 0) return;
  const os::Lock lock(lot_mutex);
  for (Lot& lot : lots) {
    if (bytes == 0) break;
    bytes -= smaller(bytes, lot.size);
    exchange(lot, {}).release();
  }
}

void warm_pages_at_fork(os::ForkStep step) { os::hold_across_fork(lot_mutex, step); }

}  // namespace secheap::heap
