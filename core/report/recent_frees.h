// Where large blocks have lately been freed. Their memory is soon cut up anew or unmapped, and with it goes
// the record by which a second free would get its name. This only ever refines a report that is due anyway.
#pragma once

#include "report/violation.h"

namespace secheap {

// Takes no lock.
void note_recent_free(const void* block, size_t size);

// Turns an invalid free of such an address into a double free. For addresses in no live block.
Violation in_hindsight(const Violation& violation);

}  // namespace secheap
