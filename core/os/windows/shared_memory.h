#pragma once

#include "base/text.h"
#include "os/shared_memory.h"

namespace secheap::os {

// The section's name within its session's namespace.
void write_section_name(TextWriter& out, const ProcessKey& key, bool by_parent);

}  // namespace secheap::os
