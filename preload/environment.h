// The process's variables, read without libc's getenv, which a program may define itself.
#pragma once

#include <string_view>

namespace secheap::preload {

// This library starts before libc, which would set `environ` to the same.
void find_environment();

// Empty if there is none. `prefix` ends in the equals sign.
std::string_view variable_in(char* const* environment, std::string_view prefix);
// One of this process's own. A privileged process has none.
std::string_view variable(std::string_view prefix);

}  // namespace secheap::preload
