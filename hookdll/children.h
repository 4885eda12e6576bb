// Hooks on process creation, which give a protected process's children the same protection.
#pragma once

#include <span>

#include "config/options.h"

namespace secheap::children {

struct Hook {
  const wchar_t* module;  // Loaded in every process.
  const char* name;
  void** original;  // The engine stores the function, or its trampoline, here before `replacement` can run.
  void* replacement;
};

// The inline engine needs one hook, where all ways to create a process meet. The import-table engine needs
// one for each function that programs import.
std::span<const Hook> hooks(Engine engine);

}  // namespace secheap::children
