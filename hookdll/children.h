// Hooks on process creation, which give a protected process's children the same protection.
#pragma once

#include <span>

#include "config/options.h"
#include "engine/hook.h"

namespace secheap::children {

using hook::Hook;

// The inline engine needs one hook, where all ways to create a process meet. The import-table engine needs
// one for each function that programs import.
std::span<const Hook> hooks(Engine engine);

}  // namespace secheap::children
