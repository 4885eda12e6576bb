// Where violations and notices go. Nothing here uses the heap or a heap lock, or changes errno or the last
// error. All of it may be called from a fault handler, on a small stack, and with heap locks held.
#pragma once

#include <string_view>

#include "report/violation.h"

namespace secheap {

// Prints the report, writes the event and ends the process. In audit mode it returns, and says nothing of a
// violation that it has reported before.
void report(const Violation& violation);

// One line on standard error, after "secheap: warning: ".
void warn(std::string_view message);

}  // namespace secheap
