// Correct programs that an allocator can break. Each file of linux_hazards adds its own to the table.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>

namespace secheap::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;

// The argument is the rest of the command line.
using Hazards = std::map<std::string, void (*)(char** words)>;

Hazards memory_hazards();
Hazards sandbox_hazards();
Hazards signal_hazards();

void need(bool condition, const char* what);

// Replaces blocks of every kind.
void churn(size_t rounds);

// Runs `work` in a forked child, which must end well.
void in_child(void (*work)());

}  // namespace secheap::test
