// All that a thread needs to allocate and free without a lock. heap/cache/threads.h hands these out.
#pragma once

#include "base/change_mark.h"
#include "heap/reclaim/activity.h"
#include "heap/cache/candidates.h"
#include "os/thread_watch.h"
#include "native/native_quarantine.h"
#include "report/status.h"

namespace secheap::heap {

// Which version of the fast path fits the options. The slow path serves all others.
enum class Path : uint8_t {
  kSlowOnly,
  kLean,     // Canaries alone.
  kChecked,  // Also the quarantine, wiping, the check before reuse and neighbour checks.
};

struct alignas(kCacheLine) ThreadCache {
  Path path = Path::kSlowOnly;
  uint8_t arena = 0;
  bool is_shared = false;
  bool is_stale = false;  // A fork has copied its draws and picks. The next slow path makes them anew.
  ChangeMark changing;    // By a slow path. The fast paths leave the cache readable at each step.
  // The fast path ends when this is zero, which is also how it comes to sample a block.
  size_t canaries_left = 0;
  Counters* counters = nullptr;
  NativeQuarantine* native = nullptr;  // For the preload library.
  // Small and large slots wait apart, so that a few large frees do not flush the small ones.
  Quarantine<SlotRef> quarantines[2];
  Pool pools[kClassCount];
  uint32_t canaries[kChaChaWords]{};  // Each byte is the first of a canary.
  uint32_t until_sample = 0;
  size_t reserved = 0;  // Its part of the process's budget of candidates.
  bool is_reserved[kClassCount]{};
  Link<ThreadCache> link;
  os::ThreadWatch watch;
  Random random;
  GrowthWatch growth;
  Activity activity[kClassCount];

  SECHEAP_INLINE Quarantine<SlotRef>& quarantine_for(size_t size_class) {
    return quarantines[size_class < kSmallClassCount ? 0 : 1];
  }

  // There must be one left.
  SECHEAP_INLINE uint8_t next_canary() { return reinterpret_cast<const uint8_t*>(canaries)[--canaries_left]; }

  // Also forgets the draws and picks that were made ahead.
  void rekey();

  // The random word for one allocation on the slow path. `sample` says that this is one of the sampled ones.
  uint32_t draw(bool& sample);

  // Whether the pool has its candidates, or the budget allows them.
  bool may_have_candidates(size_t size_class);

  // Takes a freed and scrubbed slot.
  void dispose_of(SlotRef slot);

  // Gives back the pools' slots.
  void dissolve_pools();
  // Releases all that is quarantined, when memory has run out.
  void drain_quarantines();
  void check_freed_slots(Noticed noticed);
};

// In the child of a fork, for the cache of a thread that is no longer there.
void forget_reservation(const ThreadCache& cache);

}  // namespace secheap::heap
