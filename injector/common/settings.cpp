#include "common/settings.h"

#include <fmt/ranges.h>

#include "common/platform.h"
#include "common/terminal.h"
#include "config/options.h"
#include "config/parser.h"
#include "report/event.h"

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

Json value_of(const Options& options, const OptionSpec& spec) {
  return spec.type == OptionType::kNumber ? Json(number_of(options, spec)) : Json(value_text(options, spec));
}

}  // namespace

std::vector<Parameter> settings_parameters() {
  using enum Parameter::Kind;
  return {
      {kValue, "--profile", "compat, fast, balanced (the default), sweep or strict", "PROFILE"},
      {kFlag, "--audit", "Report each violation once, and let the program carry on"},
      {kFlag, "--rehearse", "Audit, and also show what enforcement would change; slow"},
      {kFlag, "--enforce", "Stop the program at a violation; ends an audit or a rehearsal"},
      {kValues, "--tolerate", "Contain and count a known bug, any number of times", "SIGNATURE|KIND@MODULE"},
      {kValues, "--set", "Set one option, any number of times; see 'secheap options'", "KEY=VALUE"},
  };
}

std::string settings_text(const Arguments& arguments) {
  OptionsText text;
  if (arguments.has("--profile")) append_setting(text, "profile", arguments.value("--profile"));
  if (arguments.has("--audit")) append_setting(text, "on_violation", "log");
  if (arguments.has("--rehearse")) append_setting(text, "on_violation", "rehearse");
  if (arguments.has("--enforce")) {
    if (arguments.has("--audit") || arguments.has("--rehearse"))
      throw UsageError("--enforce cannot go with --audit or --rehearse");
    append_setting(text, "on_violation", "abort");
  }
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
  const EffectiveRule effective = under_policy(text);
  for (const std::string& message : effective.invalid_settings) complain("warning: " + message);
  log_invalid_settings(effective, arguments.program.empty() ? "" : arguments.program[0]);
  const Options& options = effective.options;
  if (options.log_path[0] == '\0') return options;
  OptionsText absolute;
  append_setting(absolute, "log_path", to_text(fs::absolute(to_path(options.log_path))));
  return options_from_text(options_to_text(options) + ':' + absolute.c_str());
}

void log_invalid_settings(const EffectiveRule& effective, std::string_view image) {
  for (const std::string& message : effective.invalid_settings) {
    os::find_logs(effective.options.log_path);
    const Scratch scratch;
    if (!scratch) return;
    Event event(*scratch, os::Action::kFallback, "fallback", os::process_id(), image);
    event.add("reason", "fallback");
    event.add("note", message);
    event.send_notice(effective.options);
  }
}

Options valid_options_in(std::string_view text) {
  Options options;
  parse_options(text, options, [](void*, std::string_view) {}, nullptr);
  return options;
}

Options options_from_text(std::string_view text) {
  const Options options = valid_options_in(text);
  if (options.first_error[0] != '\0') throw UsageError(options.first_error);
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
    if (const Json value = value_of(options, spec); value != value_of(defaults, spec))
      changed[std::string(spec.name)] = value;
  }
  return changed;
}

Json settings_in(std::string_view text) {
  const Options options = valid_options_in(text);
  Json given = Json::object();
  for (const OptionSpec& spec : option_table()) {
    if (sets_option(text, spec)) given[std::string(spec.name)] = value_of(options, spec);
  }
  return given;
}

std::string value_text(const Options& options, const OptionSpec& spec) {
  Text<kTextOptionCapacity> value;
  write_value(value, options, spec);
  return std::string(value.view());
}

std::string value_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::string setting_text(std::string_view name, std::string_view value) {
  OptionsText text;
  append_setting(text, name, value);
  return std::string(text.view());
}

std::string options_to_text(const Options& options) {
  OptionsText text;
  write_options(text, options);
  return std::string(text.view());
}

}  // namespace secheap
