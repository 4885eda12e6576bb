// Where violations and warnings go. Nothing here uses the heap or a heap lock, or changes errno or the last
// error. All of it may be called from a fault handler, on a small stack, and with heap locks held.
#pragma once

#include <string_view>

#include "report/violation.h"

namespace secheap {

// Prints the report, writes the event and ends the process. In audit mode, and for a tolerated violation, it
// returns instead, and only counts a violation that it has reported before. The result is whether the
// violation is tolerated, in which case the caller contains it.
bool report(const Violation& violation);

// Writes the counts of repeated violations that the logs do not have yet.
void flush_hit_counts();

// One line on standard error, after "secheap: warning: ".
void warn(std::string_view message);

}  // namespace secheap
