// The two hooking engines: inline hooks through Microsoft Detours, and rewritten import tables. Callers hold
// the loader lock, so there is one transaction at a time.
#pragma once

#include <span>

#include "base/text.h"
#include "engine/module.h"

namespace secheap::hook {

struct Hook {
  const wchar_t* module;  // Loaded in every process.
  const char* name;
  void** original;  // The engine stores the function, or its trampoline, here before `replacement` can run.
  void* replacement;
  bool optional = false;  // Not every system has it.
};

using Hooks = std::span<const Hook>;
inline constexpr size_t kMaxHooks = 32;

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

// The import-table engine finds the functions, and changes nothing yet. `hooks` must stay valid.
bool prepare_import_hooks(Hooks hooks, TextWriter& cause);

// False if a slot could not be written.
bool patch_imports(const Module& module);

// The same for other hooks than those prepared here: each slot gets what `wanted_for` says of its function.
using Redirect = void* (*)(void* function);
bool patch_imports(const Module& module, Redirect wanted_for);

}  // namespace secheap::hook
