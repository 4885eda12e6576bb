// SETTINGS: [--profile P] [--audit|--rehearse] [--tolerate ENTRY]... [--set KEY=VALUE]...
// Each function throws a UsageError for a bad one.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "command.h"
#include "common/json.h"
#include "config/options.h"

namespace secheap {

std::vector<Parameter> settings_parameters();

// The flags alone, in the syntax of SECHEAP_OPTIONS.
std::string settings_text(const Arguments& arguments);
// The policy's defaults, SECHEAP_OPTIONS over them, and the flags over that.
// `log_path` becomes absolute, since programs change their folder.
Options options_with_environment(const Arguments& arguments);

Options options_from_text(std::string_view text);
std::string options_to_text(const Options& options);
// How people read it: "enforcing", "auditing" or "rehearsing".
std::string_view stage_of(OnViolation action);
// The options that differ from their profile, by name.
Json overrides_of(const Options& options);

}  // namespace secheap
