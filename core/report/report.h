// Where violations go. Nothing here uses the heap or a heap lock, or changes errno or the last
// error. All of it may be called from a fault handler, on a small stack, and with heap locks held.
#pragma once

#include "report/violation.h"

namespace secheap {

// Prints the report, writes the event and ends the process. In audit mode it returns, and only counts a
// violation that it has reported before. So it does for a tolerated one, which the caller then contains.
// It returns whether the violation is tolerated.
bool report(const Violation& violation);

// Writes the event for Options::first_error.
void announce_ignored_setting();

}  // namespace secheap
