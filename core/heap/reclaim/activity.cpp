#include "heap/reclaim/activity.h"

#include <atomic>
#include <utility>

#include "base/bits.h"

namespace secheap::heap {
namespace {

constexpr size_t kStep = kMiB;
constexpr size_t kFewBytes = 256 * kKiB;

// The peak is read far more often than either changes.
alignas(kCacheLine) constinit std::atomic<size_t> in_use{0};
alignas(kCacheLine) constinit std::atomic<size_t> peak{0};

}  // namespace

void count_in_use(ptrdiff_t bytes) {
  const auto change = static_cast<size_t>(bytes);
  const size_t now = in_use.fetch_add(change, std::memory_order_relaxed) + change;
  size_t known = peak.load(std::memory_order_relaxed);
  while (now > known && !peak.compare_exchange_weak(known, now, std::memory_order_relaxed)) {
  }
}

bool GrowthWatch::has_grown() {
  const size_t now = peak.load(std::memory_order_relaxed);
  if (now - last_peak_ < kStep) return false;
  last_peak_ = now;
  return true;
}

bool Activity::is_due_to_rest(uint32_t served) {
  quiet_steps_ = served - std::exchange(at_step_, served) < kFewBytes ? quiet_steps_ + 1 : 0;
  if (quiet_steps_ <= patience_ || served - at_rest_ < kFewBytes) return false;
  patience_ = 2 * patience_ + 1;
  quiet_steps_ = 0;
  at_rest_ = served;
  return true;
}

}  // namespace secheap::heap
