// An arena is a set of bags with their candidates and their quarantine, behind one lock. Threads come here
// once for many slots. So a new or idle thread holds next to nothing, and still picks among 2^E candidates.
#pragma once

#include "heap/cache/allocation_buffer.h"
#include "heap/cache/slot_quarantine.h"

namespace secheap::heap {

class Arena {
 public:
  Arena(BagPool& pool, uint8_t index)
      : freelists(pool, index), waiting(freelists, pool.regions()), index_(index) {}

  // These take the lock.

  // Picks up to `count` slots, and none only when memory has run out. `user` stands for the thread, and
  // `is_shared` says that another one drew last.
  size_t draw(size_t size_class, Slot* out, size_t count, Random& random, const void* user, bool& is_shared);
  // For a thread that has candidates of its own.
  size_t take(size_t size_class, Slot* out, size_t count, Random& random);
  // See SlotQuarantine::hold.
  size_t hold(std::span<SlotRef> freed, Random& random);
  // The same for slots that were picked and not used.
  size_t put_unused(std::span<SlotRef> unused);

  // The wiped pages of a class's candidates and quarantined slots go back to the system, if
  // is_quiet(size_class, bytes that it has served) says so. The slots stay where they are.
  template <class IsQuiet>
  void purge_quiet_classes(IsQuiet is_quiet) {
    const os::Lock lock(mutex);
    bool purges[kClassCount] = {};
    bool any = false;
    for (size_t size_class = 0; size_class < kClassCount; ++size_class) {
      const AllocationBuffer& buffer = buffers_[size_class];
      purges[size_class] =
          buffer.exists() && is_quiet(size_class, buffer.picks_made() * kStrides[size_class]);
      any = any || purges[size_class];
    }
    if (any) purge_classes(purges);
  }
  // Ends the quarantine, and gives up the candidates, when memory has run out.
  void drain();

  // Checks freed slots for writes, and lowers `budget` by the bytes of those in bags. Waits for no lock.
  void check_at_exit(size_t& budget);
  void verify();

  // Its own thread has left it in mid-call, by way of a signal handler. Its lock is then not to be waited
  // for.
  void mark_interrupted() { is_interrupted_ = true; }
  [[nodiscard]] bool is_stuck() const { return is_interrupted_ && mutex.is_held(); }

  os::RankedMutex<os::Rank::kArena> mutex;
  Freelists freelists;
  WaitingSlots waiting;

 private:
  void purge_classes(const bool* purges);

  uint8_t index_;
  bool is_interrupted_ = false;
  const void* last_user_ = nullptr;
  AllocationBuffer buffers_[kClassCount];
  SlotQuarantine quarantine_{waiting};
};

}  // namespace secheap::heap
