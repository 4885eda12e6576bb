// HeapRevolver's hook: it rewrites import tables, and changes no code.
//
// Slots are matched by the address they hold, which sees through API sets and forwarders. Wrappers such as
// malloc, free and LocalFree are caught at the slots of the DLLs that define them.
#pragma once

#include "base/text.h"
#include "engine/hook.h"
#include "engine/module.h"

namespace secheap::hook {

// Finds the functions, and changes nothing. `hooks` must stay valid.
bool prepare_import_hooks(Hooks hooks, TextWriter& cause);

// False if a slot could not be written.
bool patch_imports(const Module& module);

// The same for other hooks than those prepared here: each slot gets what `wanted_for` says of its function.
using Redirect = void* (*)(void* function);
bool patch_imports(const Module& module, Redirect wanted_for);

}  // namespace secheap::hook
