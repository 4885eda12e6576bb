#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace secheap::rules {

struct Rule {
  std::filesystem::path path;  // The program's full path. On Linux it may hold stars.
  std::string options;         // Only those that were given, in the syntax of SECHEAP_OPTIONS.
  bool excludes = false;

  bool operator==(const Rule&) const = default;
};

// Checks the settings, and puts them into the one form in which they are stored. `profile=off` excludes.
Rule make_rule(const std::filesystem::path& path, std::string_view settings);

// The one that it runs under: its own, the policy's default, or "off".
std::string profile_of(const Rule& rule);
// Its settings, which start with that profile.
std::string describe_settings(const Rule& rule);

inline bool has_star(const std::filesystem::path& path) {
  return path.native().find('*') != std::string::npos;
}

// Throws "no rule for 'PROGRAM': CAUSE".
[[noreturn]] void refuse(const std::filesystem::path& program, const std::string& cause);

struct Setting {
  std::string name;
  std::string text;  // NAME=VALUE
};
// For text that append_setting() wrote.
std::vector<Setting> settings_in(std::string_view options);

}  // namespace secheap::rules
