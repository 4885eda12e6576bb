// How rules change: the edit that `auto set` makes, and the account that every command gives of its own.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "rules/rule.h"
#include "rules/store.h"

namespace secheap::rules {

using RulesByKey = std::map<std::string, Rule>;
RulesByKey rules_in(const Store& store);

struct Edit {
  Rule given;  // Its settings go over the rule's, and its tolerate entries after the rule's.
  bool clears_entries = false;
  std::vector<std::string> removed_entries;
};

// Throws if an entry to remove is not the rule's, or the settings do not go together.
Rule edited(const Rule& rule, const Edit& edit);

// "WHAT: PATH", as a printable line.
std::string line_about(std::string_view what, const std::filesystem::path& program);
// Such a line for each rule that was added, changed or removed, and below it the settings that were changed
// or lost. Empty if there is no difference.
std::string describe_changes(const RulesByKey& before, const RulesByKey& after);

}  // namespace secheap::rules
