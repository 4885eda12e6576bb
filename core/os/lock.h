// Locks, their order, and what a fork does with them.
#pragma once

#include <atomic>
#include <cstdint>

#include "os/assertion.h"
#include "os/platform.h"

namespace secheap::os {

// Constant-initialised, and not recursive. Each system has its own way to wait. On Windows, once the
// process is ending, lock() takes over a held lock: its holder has been killed.
class Mutex {
 public:
  bool try_lock() {
    uint32_t expected = kOpen;
    held_locks::raise();
    if (state_.compare_exchange_strong(expected, kHeld, std::memory_order_acquire)) return true;
    held_locks::lower();
    return false;
  }

  [[nodiscard]] bool is_held() const { return state_.load(std::memory_order_relaxed) != kOpen; }

  void lock() {
    if (!try_lock()) wait();
  }

  void unlock() {
    if (state_.exchange(kOpen, std::memory_order_release) == kAwaited) wake();
    held_locks::lower();
  }

 private:
  static constexpr uint32_t kOpen = 0;
  static constexpr uint32_t kHeld = 1;
  static constexpr uint32_t kAwaited = 2;

  void wait();
  void wake();

  std::atomic<uint32_t> state_{kOpen};
};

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
  kDelayedFrees,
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

// Every part that has a lock or a generator takes these three steps around a fork.
enum class ForkStep : uint8_t { kBefore, kInParent, kInChild };

// A process with one thread may fork in a signal handler, which may have interrupted the holder of a lock.
// Both sides then finish that call, so no lock is taken, and no step may disturb a call that is under way.
inline constinit std::atomic<bool> fork_takes_locks{true};

// Holds the lock across the fork, so that the child inherits whole data.
inline void hold_across_fork(Mutex& mutex, ForkStep step) {
  if (!fork_takes_locks) return;
  if (step == ForkStep::kBefore) {
    mutex.lock();
  } else {
    mutex.unlock();
  }
}

}  // namespace secheap::os
