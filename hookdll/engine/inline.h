// Inline hooks, through Microsoft Detours. Callers hold the loader lock, so there is one transaction at a
// time.
#pragma once

#include "base/text.h"
#include "engine/hook.h"

namespace secheap::hook {

// Sets each hook's original to the function it names. False, with the cause, if a required one is missing.
bool find_originals(Hooks hooks, TextWriter& cause);

// Whether nothing branches into the bytes that install_inline() would replace. False comes with the cause.
bool have_room_for_jumps(Hooks hooks, TextWriter& cause);

enum class Threads {
  kSuspend,  // Other threads may be running the functions.
  kIgnore,   // The module's code has not started.
};

// Patches all the hooks that have an original, or none.
bool install_inline(Hooks hooks, Threads threads, TextWriter& cause);

// For a module that is being unloaded. Each hook is installed, or empty.
void remove_inline(Hooks hooks);

}  // namespace secheap::hook
