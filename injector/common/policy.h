// What Group Policy adds to the settings of a rule or a command line. Linux has none.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/options.h"

namespace secheap {

// What a value of the policy has put into the options: a default, or one more entry of a list.
struct PolicySetting {
  std::string option;
  std::string value;
  std::string source;  // The name of the policy's value.
};

struct Governed {
  Options options;
  // A bad value is left out, and stops nothing. Each has a line here.
  std::vector<std::string> slips = {};
  std::vector<PolicySetting> from_policy = {};
};

// `settings` go on top of the policy's defaults.
Governed under_policy(std::string_view settings);

}  // namespace secheap
