#pragma once

#include <cstdint>

namespace secheap::os {

// Keeps this thread's signal handlers from running, which might fork, while it lasts. Faults still arrive.
class [[nodiscard]] SignalBlock {
 public:
  SignalBlock();
  ~SignalBlock();  // NOLINT(performance-trivially-destructible): it is trivial on Windows alone.
  SignalBlock(const SignalBlock&) = delete;
  SignalBlock& operator=(const SignalBlock&) = delete;

 private:
  [[maybe_unused]] uint64_t previous_ = 0;
  [[maybe_unused]] bool is_blocking_ = false;
};

}  // namespace secheap::os
