// One thread's free slots of one class (Guarder's allocation buffer). A slot first waits in a queue, which is
// always long enough to delay it, and then among 2^E candidates, of which each allocation picks one at
// random. The pick is made one allocation early, so that its memory can be fetched meanwhile.
#pragma once

#include "heap/bag.h"

namespace secheap::heap {

class alignas(kCacheLine) Pool {
 public:
  struct Pick {
    char* slot;
    Record* record;
    Bag* bag;
  };

  [[nodiscard]] SECHEAP_INLINE bool is_ready() const { return tail_ - head_ > floor_; }
  [[nodiscard]] SECHEAP_INLINE const Pick& pick() const { return pick_; }
  [[nodiscard]] SECHEAP_INLINE size_t stride() const { return stride_; }

  // Uses up the pick, and makes the next by the low bits of `draw`. The pool must be ready.
  SECHEAP_INLINE void advance(uint32_t draw) {
    SlotRef& candidate = slots_[size_t{queue_mask_} + 1 + (draw & candidate_mask_)];
    const SlotRef chosen = candidate;
    candidate = slots_[head_++ & queue_mask_];
    set_pick(chosen);
  }

  // A freed slot may join the queue directly, where there is no quarantine.
  [[nodiscard]] SECHEAP_INLINE bool has_room() const { return tail_ - head_ < limit_; }
  SECHEAP_INLINE void enqueue(SlotRef slot) { slots_[tail_++ & queue_mask_] = slot; }

  // False when memory has run out.
  bool make_room(size_t size_class);
  bool make_ready(size_t arena, size_t size_class, Random& random);

  [[nodiscard]] bool has_candidates() const { return pick_.slot != nullptr; }
  // The memory that a pool of this class keeps from other use.
  static size_t reserved_bytes(size_t size_class);

  // Gives every slot back.
  void dissolve();
  // Trades the pick for a random candidate, so that the child of a fork does not share it.
  void redraw(Random& random);
  void check_slots(Noticed noticed);

 private:
  static constexpr uint16_t kNeverReady = UINT16_MAX;

  SECHEAP_INLINE void set_pick(SlotRef slot) {
    Bag& bag = slot.bag();
    pick_ = {bag.slot(slot.index()), &bag.record(slot.index()), &bag};
    prefetch(pick_.slot - 1);
    prefetch(pick_.slot + stride_ - 2);
    prefetch(pick_.record);
  }

  [[nodiscard]] SlotRef pick_ref() const {
    return pick_.bag->ref(static_cast<size_t>(pick_.record - &pick_.bag->record(0)));
  }
  [[nodiscard]] SlotRef* candidates() const { return slots_ + queue_mask_ + 1; }
  [[nodiscard]] size_t storage_size() const {
    return (size_t{queue_mask_} + candidate_mask_ + 3) * sizeof(SlotRef);
  }
  bool allocate_storage(size_t size_class);
  bool draw_candidates(size_t arena, size_t size_class, Random& random);

  template <class Visit>
  void for_each_slot(Visit visit);

  Pick pick_{};
  SlotRef* slots_ = nullptr;  // The queue's ring, then the candidates.
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t floor_ = 0;  // The queue never gets shorter while there are candidates.
  uint32_t limit_ = 0;
  uint32_t queue_mask_ = 0;
  uint32_t candidate_mask_ = 0;
  uint32_t stride_ = 0;
};

}  // namespace secheap::heap
