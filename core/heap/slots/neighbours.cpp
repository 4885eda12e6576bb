#include "heap/slots/neighbours.h"

#include "config/active.h"
#include "heap/region/diagnosis.h"
#include "os/lock.h"
#include "report/report.h"

namespace secheap::heap {
namespace {

// With one checker at a time, a pin that is still there is the one that this checker set.
constinit os::RankedMutex<os::Rank::kNeighbours> pin_mutex;

// The slot's holder stores to the record before it changes the canary, and any store clears the pin. So if
// the pin outlasts the look, the canary was the live block's.
bool confirm_damage(Record& record, uint32_t word, const char* canary) {
  const os::Lock lock(pin_mutex);
  if (!record.word.compare_exchange_strong(word, word | kPinnedBit)) return false;
  const bool damaged = peek(canary) != canary_in(word);
  uint32_t pinned = word | kPinnedBit;
  return record.word.compare_exchange_strong(pinned, damaged ? word | kReportedBit : word) && damaged;
}

}  // namespace

void check_neighbours(const Bag& bag, size_t index) {
  const size_t end = smaller<size_t>(index + kNeighbours + 1, bag.slot_count);
  for (size_t other = index - smaller(index, kNeighbours); other < end; ++other) {
    const uint32_t word = bag.record(other).word.load(std::memory_order_acquire);
    if (other == index || (word & (kLiveBit | kChangingBit | kReportedBit | kPinnedBit)) != kLiveBit)
      continue;
    const char* canary = bag.slot(other) + size_in(word);
    if (peek(canary) == canary_in(word)) continue;
    const Block block = bag.block_at(other);
    if (!block.is_live() || postpone_overflow(block)) continue;
    // Once it is marked, its holder may free it.
    const bool was_confined = violation_policy().may_carry_on && overflow_is_confined(block);
    if (!confirm_damage(bag.record(other), word, canary)) continue;
    Violation violation = late_overflow(block, Noticed::kAtNeighbourFree);
    violation.is_confined = violation.is_confined || was_confined;
    report(violation);
  }
}

void neighbours_at_fork(os::ForkStep step) { os::hold_across_fork(pin_mutex, step); }

}  // namespace secheap::heap
