// One thread's free slots of one class (Guarder's allocation buffer). A slot first waits in a queue, which is
// always long enough to delay it, and then among 2^E candidates, of which each allocation gets one at random.
// Picks are made in batches and early, so that their memory can be fetched before it is needed.
#pragma once

#include "heap/slots/bag.h"

namespace secheap::heap {

class alignas(kCacheLine) Pool {
 public:
  struct Pick {
    char* slot;
    Record* record;
  };

  [[nodiscard]] SECHEAP_INLINE bool is_ready() const { return next_ != end_; }
  [[nodiscard]] SECHEAP_INLINE size_t stride() const { return stride_; }

  // The pool must be ready for these three.
  [[nodiscard]] SECHEAP_INLINE const Pick& pick() const { return *next_; }
  // The pick whose memory it is time to fetch.
  [[nodiscard]] SECHEAP_INLINE const Pick& later_pick() const { return next_[ahead_]; }
  SECHEAP_INLINE void advance() { ++next_; }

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

  template <class Visit>
  void for_each_slot(Visit visit) {
    for (uint32_t at = head_; at != tail_; ++at) visit(queue_[at & queue_mask_]);
    if (!has_candidates()) return;
    for (size_t at = 0; at <= candidate_mask_; ++at) visit(candidates()[at]);
    for (const Pick* picked = next_; picked < end_ + ahead_; ++picked) visit(ref_for(*picked));
  }

  // Of all its picks so far. It wraps around.
  [[nodiscard]] uint32_t served_bytes() const { return has_candidates() ? (head_ + delay_) * stride_ : 0; }

 private:
  [[nodiscard]] bool has_candidates() const { return next_ != nullptr; }

  // One piece of storage holds the queue, the candidates and the picks.
  [[nodiscard]] SlotRef* candidates() const { return queue_ + queue_mask_ + 1; }
  [[nodiscard]] Pick* picks() const { return reinterpret_cast<Pick*>(candidates() + candidate_mask_ + 1); }
  [[nodiscard]] size_t storage_size() const {
    return (size_t{queue_mask_} + 1 + candidate_mask_ + 1) * sizeof(SlotRef) +
           (size_t{batch_} + ahead_) * sizeof(Pick);
  }
  bool allocate_storage(size_t size_class);
  bool draw_candidates(size_t arena, size_t size_class, Random& random);
  void fill_queue(size_t arena, size_t size_class, size_t count, Random& random);
  void make_picks(Pick* out, size_t count, Random& random);

  static SlotRef ref_for(const Pick& pick);

  Pick* next_ = nullptr;
  Pick* end_ = nullptr;       // `ahead_` more picks follow.
  SlotRef* queue_ = nullptr;  // A ring.
  uint32_t ahead_ = 0;
  uint32_t stride_ = 0;
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
  uint32_t delay_ = 0;  // The queue never gets shorter while there are candidates.
  uint32_t batch_ = 0;
  uint32_t limit_ = 0;
  uint32_t queue_mask_ = 0;
  uint32_t candidate_mask_ = 0;
};

}  // namespace secheap::heap
