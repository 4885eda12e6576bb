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

// Logs a fault that is about to end the process, which then ends as it would have without SecHeap.
void log_crash(const char* cause, uintptr_t instruction);

// Writes the counts of repeated violations that the logs do not have yet.
void flush_hit_counts();

// One line on standard error, after "secheap: warning: ".
void warn(std::string_view message);

// Notes where large blocks have lately been freed. Their memory is soon cut up anew or unmapped, and with it
// goes the record by which a second free would get its name. This only ever refines a report that is due
// anyway.
void note_recent_free(const void* block, size_t size);

// Turns an invalid free of such an address into a double free. For addresses in no live block.
Violation refine_invalid_free(const Violation& violation);

}  // namespace secheap
