// Says that a thread is in the middle of changing its own data. A signal handler may call exit() at any
// instruction, and the check at exit must not then read that data.
#pragma once

#include "arch/cpu.h"

namespace secheap {

class ChangeMark {
 public:
  // Changes may nest.
  SECHEAP_INLINE void begin() {
    state_ += kOneChange + 1;
    arch::store_fence();
  }
  SECHEAP_INLINE void end() {
    arch::store_fence();
    --state_;
  }

  [[nodiscard]] bool is_set() const { return state_ % kOneChange != 0; }

  // For another thread, which reads the data between two looks. If they agree, no change began or ended.
  [[nodiscard]] SECHEAP_UNCHECKED_RACE uint32_t state() const {
    arch::load_fence();
    const uint32_t seen = *static_cast<const volatile uint32_t*>(&state_);
    arch::load_fence();
    return seen;
  }

 private:
  static constexpr uint32_t kOneChange = 256;

  uint32_t state_ = 0;  // The changes so far, and below them the depth.
};

}  // namespace secheap
