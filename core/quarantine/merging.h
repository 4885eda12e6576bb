// A quarantine with HeapRevolver's merge rule, for heaps that coalesce. A block that is picked to leave waits
// until a neighbour leaves with it or is free already, so that it does not come back with its old bounds.
#pragma once

#include <algorithm>

#include "quarantine/quarantine.h"
#include "report/violation.h"

namespace secheap {

// A freed block that is known by its bounds.
struct HeldBlock {
  char* start;
  size_t size;
  uint32_t checksum;
  uint32_t freed_at : 28;  // A StackId.
  uint32_t waits : 3;
  uint32_t is_discarded : 1;  // Its pages have gone back to the system.

  [[nodiscard]] size_t charge() const { return size + sizeof(HeldBlock); }
};

class MergingQuarantine {
 public:
  // Blocks whose gap is no wider than a heap's header are neighbours.
  static constexpr size_t kWidestGap = 16;
  // The wait is bounded, in releases, and so the memory is too.
  static constexpr uint32_t kLongestWait = 2;

  [[nodiscard]] bool is_due() const { return held_.is_due(); }
  [[nodiscard]] bool make_room() { return held_.make_room(); }
  SECHEAP_INLINE void add(const HeldBlock& block) {
    held_.add(block, block.charge());
    turnover_ = smaller(turnover_ + block.size / 16, SIZE_MAX / 2);
  }

  // Whether one more block of this size may keep its pages. Large blocks that outlast kFreesToOutlast would
  // hold tens of megabytes. A program that frees few of them pays with page faults instead, and one that
  // turns over many is allowed more memory.
  [[nodiscard]] bool has_room_for_pages(size_t size, ThresholdRange range) {
    for_each([&size](const HeldBlock& block) { size += block.is_discarded != 0 ? 0 : block.size; });
    return size <= larger(range.high, smaller(turnover_, range.most_for_newest / 6));
  }
  // Calls discard(block) for each.
  template <class Discard>
  void discard_all(Discard discard) {
    for_each([&](HeldBlock& block) {
      discard(block);
      block.is_discarded = 1;
    });
    turnover_ = 0;
  }

  // The rule applies if the heap `merges` these blocks. `can_go_alone` says that a block has a free
  // neighbour, or is of a kind that never merges.
  template <class Alone, class Leave>
  void release(Random& random, ThresholdRange range, bool merges, Alone can_go_alone, Leave leave) {
    held_.release(random, range, [&](const HeldBlock& block) {
      if (merges && active_options().merge_rule != 0 && block.size < range.high && waiting_.make_room()) {
        waiting_.push(block);
      } else {
        leave(block);
      }
    });
    std::sort(waiting_.begin(), waiting_.end(),
              [](const HeldBlock& a, const HeldBlock& b) { return a.start < b.start; });
    size_t kept = 0;
    bool follows_neighbour = false;
    for (size_t i = 0; i < waiting_.size(); ++i) {
      HeldBlock block = waiting_[i];
      const bool precedes_neighbour =
          i + 1 < waiting_.size() && waiting_[i + 1].start <= block.start + block.size + kWidestGap;
      if (follows_neighbour || precedes_neighbour || block.waits == kLongestWait || can_go_alone(block)) {
        leave(block);
      } else {
        ++block.waits;
        waiting_[kept++] = block;
      }
      follows_neighbour = precedes_neighbour;
    }
    waiting_.truncate(kept);
  }

  template <class Leave>
  void drain(Leave leave) {
    held_.drain(leave);
    for (const HeldBlock& block : waiting_) leave(block);
    waiting_.dispose();
  }

  template <class Visit>
  void for_each(Visit visit) {
    for (HeldBlock& block : held_) visit(block);
    for (HeldBlock& block : waiting_) visit(block);
  }

 private:
  Quarantine<HeldBlock> held_;
  os::Array<HeldBlock> waiting_;
  size_t turnover_ = 0;  // A sixteenth of the bytes that were added since discard_all().
};

}  // namespace secheap
