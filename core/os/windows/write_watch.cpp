// MEM_WRITE_WATCH has to be chosen as memory is reserved, and from then on it slows each first write. So a
// search on Windows stops the threads for all of its length.
#include "os/write_watch.h"

namespace secheap::os {

bool start_write_watch() { return false; }
void end_write_watch() {}

WatchedReading::WatchedReading() = default;
WatchedReading::~WatchedReading() = default;
// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
bool WatchedReading::take_written_runs(const char* /*from*/, const char* /*to*/,
                                       RangeVisitor /*visit*/) const {
  return false;
}

}  // namespace secheap::os
