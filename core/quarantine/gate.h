// The one gate through which a freed block becomes reusable, in the secure heap and over a native one. Every
// function that offers freed memory to a later allocation takes a Clearance, which only the gate can make.
#pragma once

#include <atomic>

#include "base/compiler.h"

namespace secheap {

class Clearance {
  friend class Gate;
  Clearance() = default;
};

class Gate {
 public:
  // For freed blocks that have served their time. Calls reuse(blocks, clearance).
  template <class Blocks, class Reuse>
  SECHEAP_INLINE static void pass(const Blocks& blocks, Reuse reuse) {
    reuse(blocks, Clearance());
  }

  // The same where there may be a sweep. While the gate is shut it calls wait(blocks), and they come back
  // once a sweep has found no pointer to them.
  template <class Blocks, class Reuse, class Wait>
  SECHEAP_INLINE void pass(const Blocks& blocks, Reuse reuse, Wait wait) const {
    is_shut() ? wait(blocks) : pass(blocks, reuse);
  }

  [[nodiscard]] SECHEAP_INLINE bool is_shut() const { return is_shut_.load(std::memory_order_relaxed); }
  void shut() { is_shut_ = true; }
  void open() { is_shut_ = false; }

 private:
  std::atomic<bool> is_shut_{false};
};

}  // namespace secheap
