// Freed blocks of tolerated code. Each waits with its contents, ahead of any quarantine, until the newer
// ones have used up the budget.
#pragma once

#include "base/bits.h"
#include "os/lock.h"
#include "os/metadata.h"
#include "report/violation.h"

namespace secheap {

struct DelayedBlock {
  char* start;
  size_t size;
  Stacks stacks;
  uint32_t checksum;

  static DelayedBlock of(char* start, size_t size, Stacks stacks);
  // Reports a write since the free.
  void check(Noticed noticed) const;
};

class DelayedFrees {
 public:
  // `release` gets the blocks whose time is up, with no lock held. `sharers` of these divide the budget.
  template <class Release>
  void add(const DelayedBlock& block, Release release, size_t sharers = 1) {
    // Large blocks wait apart, so that a few of them do not flush the small ones.
    Queue& queue = queues_[block.size > kLargestSmall ? 1 : 0];
    if (!push(queue, block)) return release(block);
    // The newest block stays, however large it is.
    const size_t limit = larger(budget() / sharers, charge_of(block));
    for (DelayedBlock oldest{}; pop(queue, limit, oldest);) release(oldest);
  }

  // For when memory has run out. False if there was nothing.
  template <class Release>
  bool drain(Release release) {
    bool any = false;
    for (Queue& queue : queues_) {
      for (DelayedBlock oldest{}; pop(queue, 0, oldest); any = true) release(oldest);
    }
    return any;
  }

  // A write to the block has been reported, and is not to be found again.
  void forget_checksum(const char* start);
  // Waits for no lock.
  void check_all(Noticed noticed);
  // For a heap that is being destroyed.
  template <class Forget>
  void dispose(Forget forget) {
    for (Queue& queue : queues_) {
      for (const DelayedBlock& block : queue) forget(block);
      queue.blocks.dispose();
    }
  }
  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

 private:
  static constexpr size_t kLargestSmall = 4096;

  struct Queue {
    DelayedBlock* begin() { return blocks.begin() + gone; }
    DelayedBlock* end() { return blocks.end(); }

    os::Array<DelayedBlock> blocks;
    size_t gone = 0;
    size_t bytes = 0;
  };

  static size_t budget();  // For each queue.
  static size_t charge_of(const DelayedBlock& block);
  bool push(Queue& queue, const DelayedBlock& block);
  bool pop(Queue& queue, size_t limit, DelayedBlock& oldest);

  os::RankedMutex<os::Rank::kDelayedFrees> mutex_;
  Queue queues_[2];
};

}  // namespace secheap
