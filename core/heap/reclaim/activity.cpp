#include "heap/reclaim/activity.h"

#include <utility>

#include "base/bits.h"

namespace secheap::heap {

bool Activity::is_due_for_purge(uint32_t served) {
  constexpr size_t kFewBytes = 256 * kKiB;
  quiet_steps_ = served - std::exchange(at_step_, served) < kFewBytes ? quiet_steps_ + 1 : 0;
  if (quiet_steps_ <= patience_ || served - at_purge_ < kFewBytes) return false;
  patience_ = 2 * patience_ + 1;
  quiet_steps_ = 0;
  at_purge_ = served;
  return true;
}

}  // namespace secheap::heap
