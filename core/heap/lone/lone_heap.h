// The lone blocks. A freed one is inaccessible, and its addresses wait in a quarantine.
#pragma once

#include "heap/lone/lone_block.h"
#include "heap/region/docket.h"
#include "quarantine/gate.h"
#include "quarantine/quarantine.h"

namespace secheap::heap {

class LoneHeap {
 public:
  constexpr explicit LoneHeap(Regions& regions) : regions_(regions) {}

  // Whether there is room for one more sampled block, whose Request::draw this is.
  [[nodiscard]] bool may_sample(uint32_t draw) const;

  // Null when memory has run out.
  char* allocate(Request request);
  // These take a live block whose canaries have been checked.
  void retire(LoneBlock& lone, const Block& block, Retirement retirement, Random& random);
  bool resize(LoneBlock& lone, const Block& block, size_t size, bool insist);

  // Gives back the quarantined addresses, when they have run out.
  void drain();

  // As in heap/slots/waiting_slots.h, but these take the lock. A waiting block has no pages anyway.
  void begin_trial(Docket& docket);
  size_t end_trial();
  void rest_waiting() {}
  // Each waiting block holds a mapping, so their number makes a sweep due too.
  [[nodiscard]] bool is_crowded() const { return newly_waiting_.load(std::memory_order_relaxed) > 2048; }

  void verify();
  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

  WarmPages warm;

 private:
  struct HeldAddresses {
    LoneBlock* block;
    size_t cost;

    [[nodiscard]] size_t charge() const { return cost; }
  };

  LoneBlock* create(const Request& request);
  void let_go(const HeldAddresses& held);
  void destroy(LoneBlock& lone, Clearance clearance);

  Regions& regions_;
  os::RankedMutex<os::Rank::kLoneBlocks> mutex_;
  std::atomic<size_t> live_samples_{0};
  Quarantine<HeldAddresses> quarantines_[2];  // Huge, and sampled.
  List<LoneBlock, &LoneBlock::waiting_link> waiting_;
  std::atomic<size_t> newly_waiting_{0};
};

}  // namespace secheap::heap
