// Rules as JSON. docs/rules.md describes the format.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "rules/rule.h"

namespace secheap::rules {

inline constexpr size_t kMaxRules = 1000;

enum class Paths { kNormal, kAsWritten };

// Throws a UsageError that names the file and the place in it.
std::vector<Rule> read_rule_file(const std::filesystem::path& path, Paths paths = Paths::kNormal);

struct ListedRule {
  Rule rule;
  std::string_view health;
};

std::string write_rule_file(const std::vector<ListedRule>& rules);
// One rule a line, for a file that every starting program reads.
std::string write_compact_rule_file(const std::vector<Rule>& rules);

}  // namespace secheap::rules
