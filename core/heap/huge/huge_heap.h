// The huge blocks. A freed one is inaccessible, and its addresses wait in a quarantine.
#pragma once

#include "heap/huge/huge_block.h"
#include "heap/region/collection_set.h"
#include "quarantine/quarantine.h"

namespace secheap::heap {

class HugeHeap {
 public:
  constexpr explicit HugeHeap(Regions& regions) : regions_(regions) {}

  // Whether there is room for one more sampled block, whose Request::draw this is.
  [[nodiscard]] bool may_sample(uint32_t draw) const;

  // Null when memory has run out.
  char* allocate(Request request);
  // These take a live block whose canaries have been checked.
  void retire(HugeBlock& huge, const Block& block, Deallocation deallocation, Random& random);
  bool resize(HugeBlock& huge, const Block& block, size_t size, bool must_stay);

  // Gives back the quarantined addresses, when they have run out.
  void drain();

  // As in heap/slots/waiting_slots.h, but these take the lock. A waiting block has no pages anyway.
  void begin_collection(CollectionSet& set);
  size_t end_collection();
  void purge_waiting() {}
  // Each waiting block holds a mapping, so their number makes a sweep due too.
  [[nodiscard]] bool is_crowded() const { return newly_waiting_.load(std::memory_order_relaxed) > 2048; }

  void verify();
  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

  PageCache page_cache;

 private:
  struct HeldAddresses {
    HugeBlock* block;
    size_t cost;

    [[nodiscard]] size_t charge() const { return cost; }
  };

  HugeBlock* create(const Request& request);
  void release(const HeldAddresses& held);
  void destroy(HugeBlock& huge);

  Regions& regions_;
  os::RankedMutex<os::Rank::kHugeBlocks> mutex_;
  std::atomic<size_t> live_samples_{0};
  Quarantine<HeldAddresses> quarantines_[2];  // Huge, and sampled.
  List<HugeBlock, &HugeBlock::waiting_link> waiting_;
  std::atomic<size_t> newly_waiting_{0};
};

}  // namespace secheap::heap
