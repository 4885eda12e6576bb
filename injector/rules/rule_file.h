// Rules as JSON. docs/deployment.md describes the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rules/rule.h"

namespace secheap::rules {

// Throws a UsageError that names the file and the place in it.
std::vector<Rule> read_rule_file(const std::filesystem::path& path);

struct ListedRule {
  Rule rule;
  std::string_view health;
};

std::string write_rule_file(const std::vector<ListedRule>& rules);

// Checks a rule's options, and gives them in the one form in which they are stored.
std::string normal_options(std::string_view text);

}  // namespace secheap::rules
