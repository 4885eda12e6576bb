#pragma once

#include <filesystem>
#include <string>
#include <string_view>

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

}  // namespace secheap::rules
