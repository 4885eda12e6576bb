// SETTINGS: [--profile P] [--audit|--rehearse|--enforce] [--tolerate ENTRY]... [--set KEY=VALUE]...
// A function throws a UsageError for a bad setting, unless it says that it leaves such settings out.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "common/json.h"
#include "config/options.h"

namespace secheap {

// What Group Policy adds to the settings of a rule or a command line. Linux has none.

// What a value of the policy has put into the options: a default, or one more entry of a list.
struct PolicySetting {
  std::string option;
  std::string value;
  std::string source;  // The name of the policy's value.
};

struct EffectiveRule {
  Options options;
  // A bad value is left out, and stops nothing. Each has a line here.
  std::vector<std::string> invalid_settings = {};
  std::vector<PolicySetting> from_policy = {};
};

// `settings` go on top of the policy's defaults.
EffectiveRule under_policy(std::string_view settings);

std::vector<Parameter> settings_parameters();

// The flags alone, in the syntax of SECHEAP_OPTIONS.
std::string settings_text(const Arguments& arguments);
// The policy's defaults, SECHEAP_OPTIONS over them, and the flags over that.
// `log_path` becomes absolute, since programs change their folder.
Options options_with_environment(const Arguments& arguments);

// One event for each bad value that was left out when that program was started.
void log_invalid_settings(const EffectiveRule& effective, std::string_view image);

Options options_from_text(std::string_view text);
// Leaves bad settings out. `first_error` tells of the first.
Options valid_options_in(std::string_view text);
std::string options_to_text(const Options& options);
// How people read it: "enforcing", "auditing" or "rehearsing".
std::string_view stage_of(OnViolation action);
// The options that differ from their profile, by name.
Json overrides_of(const Options& options);
// The options that a text sets, by name and in the table's order. Bad settings are left out.
Json settings_in(std::string_view text);
// One option's value, as the parser reads it.
std::string value_text(const Options& options, const OptionSpec& spec);
// A value from overrides_of() or settings_in(), as the parser reads it.
std::string value_text(const Json& value);
// NAME=VALUE, with the quotes that it needs.
std::string setting_text(std::string_view name, std::string_view value);

}  // namespace secheap
