// A browser starts its own file once more for each tab, in a sandbox. If the browser has no hook, a rule
// gives it the stub in place of that child, and the tab fails.
#pragma once

#include <filesystem>

namespace secheap::rules {

enum class Browser {
  kNone,
  kChromium,  // Its main process takes the hook, unless it is older than the rule or SecHeap is disabled.
  kFirefox,   // Its main process never does.
};

// By the files that come with the program or, since it need not be installed yet, by its name.
Browser browser_kind(const std::filesystem::path& program);

}  // namespace secheap::rules
