// A rule, and how rules change: the edit that `auto set` makes, and the account that each command gives.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"

namespace secheap::rules {

struct Rule {
  std::filesystem::path path;  // The program's full path. On Linux it may hold stars.
  std::string options;         // Only those that were given, in the syntax of SECHEAP_OPTIONS.
  bool excludes = false;

  bool operator==(const Rule&) const = default;
};

// Checks the settings, and puts them into the one form in which they are stored.
Rule make_rule(const std::filesystem::path& path, std::string_view settings, bool excludes = false);

// What the rule itself sets, by name. An exclusion has the profile "off".
Json settings_of(const Rule& rule);

inline bool has_star(const std::filesystem::path& path) {
  return path.native().find('*') != std::string::npos;
}

// Throws "no rule for 'PROGRAM': CAUSE".
[[noreturn]] void refuse(const std::filesystem::path& program, const std::string& cause);

class Store;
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
