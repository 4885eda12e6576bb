// Correct programs that an allocator can break. Each file of linux_hazards adds its own to the table.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string_view>

namespace secheap::test {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kPage = 4 * kKiB;

struct Hazard {
  std::string_view name;
  void (*run)(char** words);  // They are the rest of the command line.
};

// Finding one takes no memory, since there may be none.
using Hazards = std::span<const Hazard>;

Hazards exec_hazards();
Hazards memory_hazards();
Hazards page_hazards();
Hazards sandbox_hazards();
Hazards signal_hazards();
Hazards tuned_hazards();
Hazards wrapper_hazards();

void need(bool condition, const char* what);

// Replaces blocks of every kind.
void churn(size_t rounds);

// Runs `work` in a forked child, which must end well.
void in_child(void (*work)());

}  // namespace secheap::test
