// The two hooking engines: inline hooks through Microsoft Detours, and rewritten import tables. Callers hold
// the loader lock, so there is one transaction at a time.
#pragma once

#include <span>

#include "arch/code.h"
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

// A function's first bytes, which an inline hook overwrites.
struct Prologue {
  // More than any patch takes.
  static constexpr size_t kSize = 32;

  BYTE* code = nullptr;      // Null for none.
  size_t patchable = kSize;  // No branch leads into this many bytes, other than to the first.

  // Whether the instructions that make way for a jump are all patchable.
  [[nodiscard]] bool has_room_for_jump() const;
};

// Lowers each `patchable` for the module's jumps, calls, jump tables, pointers and exports.
void find_branches(const Module& module, std::span<Prologue> prologues);

// The section that holds `address`. Empty unless it has code that can be read.
arch::Code code_around(const Module& module, uintptr_t address);

// Changes read-only memory or code, which other threads may be using. A value of up to a pointer's size
// changes at once, unless it straddles two cache lines.
template <class T>
bool overwrite(T* target, T value) {
  constexpr DWORD kExecutable =
      PAGE_EXECUTE | PAGE_EXECUTE_READ | PAGE_EXECUTE_READWRITE | PAGE_EXECUTE_WRITECOPY;
  void* start = static_cast<void*>(target);
  MEMORY_BASIC_INFORMATION page;
  if (VirtualQuery(start, &page, sizeof page) == 0) return false;
  const bool is_code = (page.Protect & kExecutable) != 0;
  DWORD previous = 0;
  if (VirtualProtect(start, sizeof value, is_code ? PAGE_EXECUTE_READWRITE : PAGE_READWRITE, &previous) ==
      FALSE)
    return false;
  *target = value;
  VirtualProtect(start, sizeof value, previous, &previous);
  if (is_code) FlushInstructionCache(GetCurrentProcess(), start, sizeof value);
  return true;
}

}  // namespace secheap::hook
