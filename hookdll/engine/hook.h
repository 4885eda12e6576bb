#pragma once

#include <span>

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

}  // namespace secheap::hook
