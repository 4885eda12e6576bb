#pragma once

#include <cstdint>

namespace secheap::heap {

// Tells when one store of free memory has fallen quiet.
class Activity {
 public:
  // To be asked at each step of growth, with all the bytes that the store has served, which may wrap around.
  // True if it has served few since the last step, but enough since its last purge to have dirty pages.
  bool is_due_for_purge(uint32_t served);

 private:
  uint32_t at_step_ = 0;
  uint32_t at_purge_ = 0;
  uint32_t quiet_steps_ = 0;
  uint32_t patience_ = 0;  // It doubles with each purge, since a store that wakes again pays in page faults.
};

}  // namespace secheap::heap
