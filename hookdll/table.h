#pragma once

#include "config/options.h"
#include "engine/hook.h"

namespace secheap::hook {

// Every function of the system that the engine is to replace. A second call overwrites the first's answer.
Hooks hook_table(Engine engine);

}  // namespace secheap::hook
