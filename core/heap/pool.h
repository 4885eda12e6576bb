// One thread's free slots of one class (Guarder's allocation buffer). A slot first waits in a queue, which is
// always long enough to delay it, and then among 2^E candidates, of which each allocation picks one at
// random. Picks are made a few allocations early, so that their memory can be fetched meanwhile.
#pragma once

#include "heap/bag.h"

namespace secheap::heap {

class alignas(kCacheLine) Pool {
 public:
  struct Pick {
    char* slot;
    Record* record;
  };

  [[nodiscard]] SECHEAP_INLINE bool is_ready() const { return tail_ - head_ > floor_; }
  [[nodiscard]] SECHEAP_INLINE const Pick& pick() const { return picks_[head_ % kPicksAhead]; }
  [[nodiscard]] SECHEAP_INLINE size_t stride() const { return stride_; }

  // Uses up the pick, and makes another by the low bits of `draw`. The pool must be ready.
  // Returns the slot that is newly picked.
  SECHEAP_INLINE const Pick& advance(uint32_t draw) {
    SlotRef* candidate = next_candidate_;
    const uint32_t head = head_;
    const Pick picked = pick_for(*candidate);
    *candidate = queue_[head & queue_mask_];
    next_candidate_ = candidates_ + (draw & candidate_mask_);
    head_ = head + 1;
    return picks_[head % kPicksAhead] = picked;
  }

  // For pools too large to stay in the cache. `size` is a guess at the bytes that will be needed.
  SECHEAP_INLINE void fetch_ahead(const Pick& picked, size_t size) const {
    prefetch(next_candidate_);
    prefetch(picked.record);
    prefetch(picked.slot - 1);
    prefetch(picked.slot + size);
    prefetch(picked.slot + size / 2);
    if (size < kShortRun) return;
    for (size_t offset = kCacheLine - 1; offset < smaller(size, kMostFetched); offset += kCacheLine)
      prefetch(picked.slot + offset);
  }

  // A freed slot may join the queue directly, where there is no quarantine.
  [[nodiscard]] SECHEAP_INLINE bool has_room() const { return tail_ - head_ < limit_; }
  SECHEAP_INLINE void enqueue(SlotRef slot) { queue_[tail_++ & queue_mask_] = slot; }

  // False when memory has run out.
  bool make_room(size_t size_class);
  bool make_ready(size_t arena, size_t size_class, Random& random);

  // The memory that a pool of this class keeps from other use.
  static size_t reserved_bytes(size_t size_class);

  // Gives every slot back.
  void dissolve();
  // Trades the picks for random candidates, so that the child of a fork does not share them.
  void redraw(Random& random);
  void check_slots(Noticed noticed);

 private:
  static constexpr uint32_t kPicksAhead = 4;
  static constexpr size_t kMostFetched = 1024;
  static constexpr uint32_t kNeverReady = UINT32_MAX;

  SECHEAP_INLINE static Pick pick_for(SlotRef slot) {
    const Bag& bag = slot.bag();
    return {bag.slot(slot.index()), &bag.record(slot.index())};
  }
  static SlotRef ref_for(const Pick& pick);

  [[nodiscard]] bool has_candidates() const { return next_candidate_ != nullptr; }
  [[nodiscard]] size_t storage_size() const {
    return (size_t{queue_mask_} + 1 + candidate_mask_ + 1 + kPicksAhead) * sizeof(SlotRef);
  }
  bool allocate_storage(size_t size_class);
  bool draw_candidates(size_t arena, size_t size_class, Random& random);

  template <class Visit>
  void for_each_slot(Visit visit);

  SlotRef* queue_ = nullptr;  // A ring. The candidates follow it in the same storage.
  SlotRef* candidates_ = nullptr;
  SlotRef* next_candidate_ = nullptr;
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t floor_ = 0;  // The queue never gets shorter while there are candidates.
  uint32_t limit_ = 0;
  uint32_t queue_mask_ = 0;
  uint32_t candidate_mask_ = 0;
  uint32_t stride_ = 0;
  alignas(kCacheLine) Pick picks_[kPicksAhead]{};
};

}  // namespace secheap::heap
