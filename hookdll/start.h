#pragma once

#include "base/text.h"
#include "config/options.h"

namespace secheap::hook {

// Installs the hooks and starts the core, under the loader lock. `late` says that the program has been
// running. If it fails, nothing in the process has changed.
bool start_protection(const Options& requested, bool late, TextWriter& cause);

}  // namespace secheap::hook
