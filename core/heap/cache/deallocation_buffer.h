// The slots that one thread has freed since it last went to the arenas.
#pragma once

#include "heap/cache/slot_quarantine.h"

namespace secheap::heap {

class DeallocationBuffer {
 public:
  // Each slot counts as this many bytes at least, so that one limit bounds their number too.
  static constexpr size_t kLeastCharge = 256;
  static constexpr size_t kMostBytes = SlotQuarantine::kMostAtOnce * kLeastCharge;

  [[nodiscard]] SECHEAP_INLINE bool has_room() const { return room_ > 0; }
  // A signal handler never sees the new count without the slot.
  SECHEAP_INLINE void add(SlotRef slot, size_t stride) {
    const size_t count = count_;
    slots_[count] = slot;
    std::atomic_signal_fence(std::memory_order_release);
    count_ = count + 1;
    room_ -= static_cast<ptrdiff_t>(larger(stride, kLeastCharge));
  }

  std::span<SlotRef> all() { return {slots_, count_}; }
  // Forgets them, and makes room for about so many bytes.
  void clear(size_t bytes) {
    count_ = 0;
    room_ = static_cast<ptrdiff_t>(smaller(bytes + 1, kMostBytes));
  }

 private:
  size_t count_ = 0;
  ptrdiff_t room_ = 0;
  SlotRef slots_[SlotQuarantine::kMostAtOnce]{};
};

}  // namespace secheap::heap
