// What the library finds out about its process, before libc has started.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/text.h"

namespace secheap::preload {

// This library starts before libc, which would set `environ` to the same.
void find_environment();

// A variable's value, or empty. `prefix` ends in the equals sign. libc's getenv is not used, since a program
// may define its own.
std::string_view variable_in(char* const* environment, std::string_view prefix);
// A variable of this process. A privileged process has none.
std::string_view variable(std::string_view prefix);

// How the library came into this process.
enum class LoadSource : uint8_t {
  kExplicit,     // Through LD_PRELOAD, or because the program links it. The rules do not count.
  kMachineWide,  // Through `secheap auto enable` alone. The rules decide.
  kSecondCopy,   // The same, but another copy of the library was asked for.
};

LoadSource find_load_source();
// Whether the program or one of its libraries links this one, and so may call its C interface.
bool is_linked();

// The path that /proc/self/exe leads to, or nothing without /proc, and the process id. Both make only the
// calls that the loader makes, since any program may ask inside any sandbox.
void write_own_path(TextWriter& out);
uint32_t own_pid();

}  // namespace secheap::preload
