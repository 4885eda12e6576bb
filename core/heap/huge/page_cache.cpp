#include "heap/huge/page_cache.h"

#include <iterator>

#include "base/vector.h"
#include "heap/region/budgets.h"
#include "os/placement.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

constexpr size_t kLargestCached = 32 * kMiB;

size_t distance(size_t a, size_t b) { return larger(a, b) - smaller(a, b); }

// Wiping pages that the program never touched would cost more faults than keeping them saves. This asks the
// bytes and not mincore, which systemd's usual filter of system calls punishes with death.
bool seems_used(const char* body, size_t size) {
  constexpr size_t kProbes = 4;
  size_t used = 0;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    used +=
        is_zero(body + align_down(size / kProbes * probe + size / kProbes / 2, kPageSize), kPageSize) ? 0 : 1;
  }
  return 2 * used >= kProbes;
}

}  // namespace

void PageCache::keep(char* body, size_t size) {
  if (os::kIsWindows || size < kSmallestCached || size > kLargestCached || os::address_space_is_scarce() ||
      !guard_budget.has_room_for(GuardNeed::kPageCache))
    return;
  if (size > largest_freed_.load(std::memory_order_relaxed)) {
    largest_freed_.store(size + size / 16, std::memory_order_relaxed);
    return;
  }
  if (!seems_used(body, size)) return;
  Mapping mapping{nullptr, size};
  char* reservation = os::reserve_in(os::Zone::kHugeBlocks, mapping.reserved());
  if (reservation == nullptr) return;
  mapping.start = reservation + kPageSize;
  if (!os::move_pages(body, size, mapping.start, size) ||
      !os::protect(mapping.start, size, os::Access::kReadWrite)) {
    mapping.release();
    return;
  }
  wipe(mapping.start, size);
  const os::Lock lock(mutex_);
  for (size_t tried = 0; tried < std::size(mappings_) && mappings_[next_].start != nullptr; ++tried)
    next_ = (next_ + 1) % std::size(mappings_);
  exchange(mappings_[next_], mapping).release();
  next_ = (next_ + 1) % std::size(mappings_);
}

bool PageCache::take(char* body, size_t size) {
  if (size < kSmallestCached || idle_bytes() == 0 || !guard_budget.take(GuardNeed::kPageCache)) return false;
  Mapping mapping;
  {
    const os::Lock lock(mutex_);
    Mapping* best = mappings_;
    for (Mapping& other : mappings_) {
      if (best->start == nullptr ||
          (other.start != nullptr && distance(other.size, size) < distance(best->size, size)))
        best = &other;
    }
    mapping = exchange(*best, {});
  }
  const bool moved =
      mapping.start != nullptr && os::move_pages(mapping.start, smaller(mapping.size, size), body, size);
  mapping.release();
  if (!moved) guard_budget.give_back(1);
  return moved;
}

void PageCache::purge(size_t bytes) {
  if (idle_bytes() == 0) return;
  const os::Lock lock(mutex_);
  for (Mapping& mapping : mappings_) {
    if (bytes == 0) break;
    bytes -= smaller(bytes, mapping.size);
    exchange(mapping, {}).release();
  }
}

}  // namespace secheap::heap
