// Says that a thread is in the middle of changing its own data. A signal handler may call exit() at any
// instruction, and the check at exit must not then read that data.
#pragma once

#include <atomic>
#include <cstdint>

#include "base/compiler.h"

namespace secheap {

class ChangeMark {
 public:
  // These nest.
  SECHEAP_INLINE void begin() {
    ++depth_;
    std::atomic_signal_fence(std::memory_order_seq_cst);
  }
  SECHEAP_INLINE void end() {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    --depth_;
  }

  [[nodiscard]] bool is_set() const { return depth_ != 0; }

 private:
  uint8_t depth_ = 0;
};

}  // namespace secheap
