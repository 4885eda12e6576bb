#include "common/settings.h"

#include <fmt/ranges.h>

#include "common/platform.h"
#include "common/policy.h"
#include "common/terminal.h"
#include "config/parser.h"
#include "config/table.h"

namespace secheap {
namespace {

// Twice the parser's limit, so that the parser refuses what is too long and never reads a cut text.
using OptionsText = Text<2 * kMaxOptionsText>;

// A shell has already taken the quotes off, so all that follows the equals sign is the value.
void append_assignment(TextWriter& out, std::string_view assignment) {
  const size_t equals = assignment.find_first_of("=:");
  if (equals == std::string_view::npos || assignment[equals] != '=') {
    throw UsageError("--set takes KEY=VALUE, not '" + std::string(assignment) + "'");
  }
  append_setting(out, assignment.substr(0, equals), assignment.substr(equals + 1));
}

}  // namespace

std::vector<Parameter> settings_parameters() {
  return {
      {Parameter::Kind::kValue, "--profile", "compat, fast, balanced (the default), sweep or strict",
       "PROFILE"},
      {Parameter::Kind::kFlag, "--audit", "Report each violation once, and let the program carry on"},
      {Parameter::Kind::kFlag, "--rehearse", "Audit, and also show what enforcement would change; slow"},
      {Parameter::Kind::kValues, "--tolerate", "Contain and count a known bug, any number of times",
       "SIGNATURE|KIND@MODULE"},
      {Parameter::Kind::kValues, "--set", "Set one option, any number of times; see 'secheap options'",
       "KEY=VALUE"},
  };
}

std::string settings_text(const Arguments& arguments) {
  OptionsText text;
  if (arguments.has("--profile")) append_setting(text, "profile", arguments.value("--profile"));
  if (arguments.has("--audit")) append_setting(text, "on_violation", "log");
  if (arguments.has("--rehearse")) append_setting(text, "on_violation", "rehearse");
  static constexpr std::string_view kTolerate = "tolerate=";
  std::vector<std::string> entries = arguments.values("--tolerate");
  for (const std::string& assignment : arguments.values("--set")) {
    if (equal_ignoring_case(assignment.substr(0, kTolerate.size()), kTolerate)) {
      entries.push_back(assignment.substr(kTolerate.size()));
    } else {
      append_assignment(text, assignment);
    }
  }
  if (!entries.empty()) append_setting(text, "tolerate", fmt::format("{}", fmt::join(entries, ";")));
  options_from_text(text.view());
  return std::string(text.view());
}

Options options_with_environment(const Arguments& arguments) {
  const std::string inherited = environment_variable("SECHEAP_OPTIONS").value_or("");
  try {
    options_from_text(inherited);
  } catch (const UsageError& error) {
    throw UsageError(std::string("SECHEAP_OPTIONS: ") + error.what());
  }
  const std::string text = inherited + ':' + settings_text(arguments);
  options_from_text(text);
  const auto [options, slips] = under_policy(text);
  for (const std::string& slip : slips) complain("warning: " + slip);
  if (options.log_path[0] == '\0') return options;
  OptionsText absolute;
  append_setting(absolute, "log_path", to_text(std::filesystem::absolute(to_path(options.log_path))));
  return options_from_text(options_to_text(options) + ':' + absolute.c_str());
}

Options options_from_text(std::string_view text) {
  std::string first_error;
  const auto keep_first = [](void* context, std::string_view message) {
    if (auto& kept = *static_cast<std::string*>(context); kept.empty()) kept = message;
  };
  Options options;
  if (!parse_options(text, options, keep_first, &first_error)) throw UsageError(first_error);
  return options;
}

std::string_view stage_of(OnViolation action) {
  static constexpr std::string_view kStages[] = {"enforcing", "auditing", "rehearsing"};
  return kStages[static_cast<size_t>(action)];
}

Json overrides_of(const Options& options) {
  const Options defaults = options_for(options.profile);
  Json changed = Json::object();
  for (const OptionSpec& spec : option_table()) {
    Text<kTextOptionCapacity> value;
    Text<kTextOptionCapacity> usual;
    write_value(value, options, spec);
    write_value(usual, defaults, spec);
    if (value.view() == usual.view()) continue;
    changed[std::string(spec.name)] =
        spec.type == OptionType::kNumber ? Json(number_of(options, spec)) : Json(value.view());
  }
  return changed;
}

std::string options_to_text(const Options& options) {
  OptionsText text;
  write_options(text, options);
  return std::string(text.view());
}

}  // namespace secheap
