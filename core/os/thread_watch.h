// Tells whether a thread has ended, for those that end without a word: Windows' loader threads, terminated
// ones, and those that first allocate after glibc has run their last destructor.
#pragma once

#include <cstdint>

namespace secheap::os {

// Zeroed memory is one that watches nobody.
class ThreadWatch {
 public:
  // These two are for the watched thread. In the child of a fork it has to begin again.
  void begin();
  void end();

  // For any other thread, one at a time. A true answer ends the watch.
  bool has_ended();

 private:
  uint64_t state_[5]{};
  bool is_watching_ = false;
};

}  // namespace secheap::os
