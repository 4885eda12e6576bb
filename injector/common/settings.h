// SETTINGS: [--profile P] [--audit|--rehearse|--enforce] [--tolerate ENTRY]... [--set KEY=VALUE]...
// Each function throws a UsageError for a bad one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "common/json.h"
#include "common/policy.h"

namespace secheap {

std::vector<Parameter> settings_parameters();

// The flags alone, in the syntax of SECHEAP_OPTIONS.
std::string settings_text(const Arguments& arguments);
// The policy's defaults, SECHEAP_OPTIONS over them, and the flags over that.
// `log_path` becomes absolute, since programs change their folder.
Options options_with_environment(const Arguments& arguments);

// One event for each bad value that was left out when that program was started.
void log_slips(const Governed& governed, std::string_view image);

Options options_from_text(std::string_view text);
std::string options_to_text(const Options& options);
// How people read it: "enforcing", "auditing" or "rehearsing".
std::string_view stage_of(OnViolation action);
// The options that differ from their profile, by name.
Json overrides_of(const Options& options);
// The options that a text sets, by name and in the table's order. Bad settings are left out.
Json settings_in(std::string_view text);
// A value of either, as the parser reads it.
std::string value_text(const Json& value);
// NAME=VALUE, with the quotes that it needs.
std::string setting_text(std::string_view name, std::string_view value);

}  // namespace secheap
