// A program with a sandbox starts its own file once more in it. If the program has no hook, a rule gives it
// the stub in place of that child, and the child fails.
#pragma once

#include <filesystem>

namespace secheap::rules {

// By the functions that the program calls, or by the library that it comes with. One that is not installed
// yet has only its name.
bool starts_sandbox(const std::filesystem::path& program);

// Firefox and its kin start their main process through a launcher that restores its import table, so that
// process never has the hook.
bool restores_imports(const std::filesystem::path& program);

}  // namespace secheap::rules
