// What Group Policy adds to the settings of a rule or a command line. Linux has none.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace secheap {

struct Governed {
  Options options;
  // A bad value of the policy is left out, and stops nothing. Each has a line here.
  std::vector<std::string> slips = {};
};

// `settings` go on top of the policy's defaults. Bad ones among them are passed over in silence.
Governed under_policy(std::string_view settings);

}  // namespace secheap
