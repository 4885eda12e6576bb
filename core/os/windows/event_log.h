#pragma once

#include "os/output.h"

namespace secheap::os {

// Writing to the Application log takes advapi32, RPC and the heap, none of which a failing process can be
// trusted with. So it leaves each event as a file in this folder, and the secheap command passes them on.
void write_outbox_path(TextWriter& out);

}  // namespace secheap::os
