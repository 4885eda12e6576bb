// When the heap reaches a new peak, memory that is kept ready but hardly used gives its pages back. Only a
// new peak counts, so a program in a steady state pays no page faults for this.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap::heap {

// Called as bags, spans and lone blocks go into and out of use.
void count_in_use(ptrdiff_t bytes);

class GrowthWatch {
 public:
  // True once for each step that the peak has risen.
  bool has_grown();

 private:
  size_t last_peak_ = 0;
};

// For one store of free memory.
class Activity {
 public:
  // To be asked at each step of growth, with all the bytes that the store has served, which may wrap around.
  // True if it has served few since the last step, but enough since its last rest to have dirty pages.
  bool is_due_to_rest(uint32_t served);

 private:
  uint32_t at_step_ = 0;
  uint32_t at_rest_ = 0;
  uint32_t quiet_steps_ = 0;
  uint32_t patience_ = 0;  // It doubles with each rest, since a store that wakes again pays in page faults.
};

}  // namespace secheap::heap
