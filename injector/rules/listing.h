#pragma once

#include <string>
#include <vector>

#include "rules/rule_file.h"

namespace secheap::rules {

// A row for each rule, and below it each setting that is in force, with its origin unless that is the rule.
std::string format_rules(const std::vector<ListedRule>& rules);

}  // namespace secheap::rules
