#pragma once

#include "os/assertion.h"
#include "os/platform.h"

namespace secheap::os {

// The order of the core's locks. A thread waits for one only while it holds none of the same or a later rank.
enum class Rank : uint8_t {
  kPartitions,
  kPartition,
  kThreads,
  kSharedCache,
  kSweeper,
  kReclaimer,
  kArenas,
  kArena,
  kAliasArena,
  kSpans,
  kHugeBlocks,
  kBagPool,
  kSingleUseSpace,
  kPageCache,
  kRegions,
  kNeighbours,
  kMetadata,
  kPlacement,
};

template <Rank kRank>
class RankedMutex : public Mutex {};

// Records that the thread holds a lock, in builds with assertions.
class HeldRank {
 public:
  SECHEAP_INLINE HeldRank() = default;
  SECHEAP_INLINE HeldRank(Rank rank, bool waits) {
    if (!kAsserts || held_ranks() == nullptr) return;
    const uint32_t bit = uint32_t{1} << static_cast<unsigned>(rank);
    SECHEAP_ASSERT(!waits || *held_ranks() < bit);
    bit_ = bit & ~*held_ranks();
    *held_ranks() |= bit;
  }
  SECHEAP_INLINE ~HeldRank() {
    if (kAsserts && bit_ != 0) *held_ranks() &= ~bit_;
  }
  HeldRank(const HeldRank&) = delete;
  HeldRank& operator=(const HeldRank&) = delete;

 private:
  uint32_t bit_ = 0;
};

class [[nodiscard]] Lock {
 public:
  explicit Lock(Mutex& mutex) : mutex_(mutex) { mutex_.lock(); }
  template <Rank kRank>
  explicit Lock(RankedMutex<kRank>& mutex) : rank_(kRank, true), mutex_(mutex) {
    mutex_.lock();
  }
  ~Lock() { mutex_.unlock(); }
  Lock(const Lock&) = delete;
  Lock& operator=(const Lock&) = delete;

 private:
  HeldRank rank_;
  Mutex& mutex_;
};

// Runs `action` under the lock, unless that would mean waiting.
template <Rank kRank, class Action>
void if_unlocked(RankedMutex<kRank>& mutex, Action action) {
  if (!mutex.try_lock()) return;
  const HeldRank rank(kRank, false);
  action();
  mutex.unlock();
}

}  // namespace secheap::os
