// Cases that need a process of their own. `hook_scenarios [--load-hook] NAME [ARGUMENT...]` runs one, and
// exits with 0 if all its checks hold.
#pragma once

#include <string>
#include <vector>

#include "hook/win32.h"

namespace secheap::test {

using Arguments = std::vector<std::string>;

bool add_scenario(const char* name, void (*run)(const Arguments&)) noexcept;

// Ends the process if the condition is false.
void require(bool holds, const char* condition, int line);

// Loads the hook into this running process. Its options come from SECHEAP_OPTIONS.
HMODULE load_hook();

}  // namespace secheap::test

#define SCENARIO(name)                                   \
  void name(const Arguments& arguments);                 \
  const bool name##_added = add_scenario(#name, (name)); \
  void name([[maybe_unused]] const Arguments& arguments)

#define REQUIRE(condition) require(static_cast<bool>(condition), #condition, __LINE__)
