#include "rules/listing.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "config/options.h"
#include "config/parser.h"
#include "config/rule_match.h"

namespace secheap::rules {
namespace {

std::vector<std::string> to_row(const ListedRule& listed, const Governed& governed) {
  const auto with_origin = [&](std::string_view value, std::string_view option) {
    const bool is_policys = std::ranges::count(governed.from_policy, option, &PolicySetting::option) != 0;
    return fmt::format("{}{}", value, is_policys ? " (policy)" : "");
  };
  const Rule& rule = listed.rule;
  const bool applies = listed.health == "ok" && !rule.excludes;
  return {std::string(listed.health),
          applies ? with_origin(stage_of(governed.options.on_violation), "on_violation") : "-",
          with_origin(rule.excludes ? kNoProfile : name_of(governed.options.profile), "profile"),
          to_text(rule.path)};
}

std::string lines_of_settings(const Rule& rule, const Governed& governed) {
  std::string text;
  const auto add = [&text](const std::string& line) { text += "  " + printable(line) + '\n'; };
  const Json own = settings_of(rule);
  for (const auto& [name, value] : own.items()) add(name + '=' + value_text(value));
  for (const auto& [option, value, source] : governed.from_policy)
    add(fmt::format("{}={}  (from the policy {})", option, value, source));
  if (Options alone; !parse_options(rule.options, alone, [](void*, std::string_view) {}, nullptr))
    add(std::string("a setting is ignored: ") + alone.first_error);
  return text;
}

}  // namespace

std::string format_rules(const std::vector<ListedRule>& rules) {
  if (rules.empty()) return "No rules.\n";
  Table table{{"HEALTH", "STAGE", "PROFILE", "PATH"}};
  std::vector<std::string> below(1);
  for (const ListedRule& listed : rules) {
    const Governed governed = under_policy(listed.rule.options);
    table.push_back(to_row(listed, governed));
    below.push_back(lines_of_settings(listed.rule, governed));
  }
  std::string text;
  size_t row = 0;
  for_each_line(format_table(table),
                [&](std::string_view line) { text.append(line).append("\n" + below[row++]); });
  return text;
}

}  // namespace secheap::rules
