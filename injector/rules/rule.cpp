#include "rules/rule.h"

#include <set>

#include "common/failure.h"
#include "common/platform.h"
#include "common/policy.h"
#include "common/settings.h"
#include "config/parser.h"
#include "config/rule_match.h"
#include "config/table.h"

namespace secheap::rules {

std::vector<Setting> settings_in(std::string_view options) {
  std::vector<Setting> settings;
  bool is_quoted = false;
  for (size_t from = 0, to = 0; to <= options.size(); ++to) {
    if (to < options.size() && options[to] == '"') is_quoted = !is_quoted;
    if (to < options.size() && (is_quoted || options[to] != ':')) continue;
    const std::string text(options.substr(from, to - from));
    if (!text.empty()) settings.push_back({text.substr(0, text.find('=')), text});
    from = to + 1;
  }
  return settings;
}

Rule make_rule(const std::filesystem::path& path, std::string_view settings) {
  Rule rule{path};
  std::string rest;
  std::set<const OptionSpec*> given;
  for (const Setting& setting : settings_in(settings)) {
    if (equal_ignoring_case(setting.text, "profile=" + std::string(kNoProfile))) {
      rule.excludes = true;
    } else {
      rest += setting.text + ':';
      given.insert(find_option(setting.name));
    }
  }
  const Options options = options_from_text(rest);
  const std::string_view log = options.log_path;
  // A relative path would lie wherever each user happens to start the program.
  if (!log.empty() && !to_path(log).is_absolute() &&
      !(log.starts_with(R"(\\)") && to_path(log).has_root_path()))
    throw UsageError("option 'log_path' of a rule must be a full path");

  Text<2 * kMaxOptionsText> text;
  for (const OptionSpec& spec : option_table()) {
    if (!given.contains(&spec)) continue;
    Text<kMaxOptionsText> value;
    write_value(value, options, spec);
    append_setting(text, spec.name, value.view());
  }
  rule.options = text.view();
  return rule;
}

std::string profile_of(const Rule& rule) {
  return std::string(rule.excludes ? kNoProfile : name_of(under_policy(rule.options).options.profile));
}

std::string describe_settings(const Rule& rule) {
  std::string text = "profile=" + profile_of(rule);
  for (const Setting& setting : settings_in(rule.options)) {
    if (setting.name != "profile") text += ':' + setting.text;
  }
  return text;
}

void refuse(const std::filesystem::path& program, const std::string& cause) {
  throw std::runtime_error("no rule for '" + to_text(program) + "': " + cause);
}

}  // namespace secheap::rules
