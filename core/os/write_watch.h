// Learns which pages of the heap are written while it is read beside the running threads. Only Linux 6.7 and
// later can. One thread uses this at a time.
#pragma once

#include "base/range_visitor.h"

namespace secheap::os {

// False where the system cannot.
[[nodiscard]] bool start_write_watch();
void end_write_watch();

// One stretch of reading, in which this thread's faults reach os/careful_copy.h, and its other signals wait.
class [[nodiscard]] WatchedReading {
 public:
  WatchedReading();
  ~WatchedReading();  // NOLINT(performance-trivially-destructible): it is trivial on Windows alone.
  WatchedReading(const WatchedReading&) = delete;
  WatchedReading& operator=(const WatchedReading&) = delete;

  // False if the watch has been lost.
  explicit operator bool() const { return is_sound_; }

  // Gives the pages of a range of the heap's that were written since the last such call, or ever. Each is
  // watched anew before it is given, so the caller must read them all. False if the range cannot be watched.
  [[nodiscard]] bool take_written_runs(const char* from, const char* to, RangeVisitor visit) const;

 private:
  bool is_sound_ = false;
};

}  // namespace secheap::os
