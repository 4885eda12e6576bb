// An arena is a set of bags behind one lock. Threads are spread over the arenas, so that those which run at
// the same time seldom share a bag or its records' cache lines.
#pragma once

#include <span>

#include "heap/slots/bag.h"

namespace secheap::heap {

inline constexpr size_t kMostArenas = kIs64Bit ? 32 : 4;

size_t arena_count();

// Takes up to `count` free slots that lie close together. Fewer only when memory has run out.
size_t take_slots(size_t arena, size_t size_class, SlotRef* out, size_t count, Random& random);

// Puts slots back into their bags, in batches, so that each arena is locked once for many.
class SlotReturn {
 public:
  SlotReturn() {}  // NOLINT(modernize-use-equals-default): the batch is left unset
  SlotReturn(const SlotReturn&) = delete;
  SlotReturn& operator=(const SlotReturn&) = delete;
  ~SlotReturn() { flush(); }

  SECHEAP_INLINE void operator()(SlotRef slot) {
    slots_[count_++] = slot;
    if (count_ == kBatch) flush();
  }

 private:
  static constexpr uint32_t kBatch = 128;

  void flush();

  uint32_t count_ = 0;
  SlotRef slots_[kBatch];
};

// Gives back every page of a bag that holds no slot in use.
void purge_arenas();
// Gives back the pages that hold only free slots and these, which are wiped and stay the caller's.
void discard_around(size_t arena, std::span<const SlotRef> held);
// Checks free slots for writes, and lowers `budget` by the bytes read. Waits for no lock.
void check_arenas(size_t& budget);

void arenas_at_fork(os::ForkStep step);

}  // namespace secheap::heap
