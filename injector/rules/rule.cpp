#include "rules/rule.h"

#include "common/failure.h"
#include "common/platform.h"
#include "common/settings.h"
#include "config/rule_match.h"

namespace secheap::rules {

Rule make_rule(const std::filesystem::path& path, std::string_view settings, bool excludes) {
  const Options options = options_from_text(settings);
  const std::string_view log = options.log_path;
  // A relative path would lie wherever each user happens to start the program.
  if (!log.empty() && !to_path(log).is_absolute() &&
      !(log.starts_with(R"(\\)") && to_path(log).has_root_path()))
    throw UsageError("option 'log_path' of a rule must be a full path");

  Rule rule{.path = path, .options = {}, .excludes = excludes};
  const Json given = settings_in(settings);
  for (const auto& [name, value] : given.items())
    rule.options += (rule.options.empty() ? "" : ":") + setting_text(name, value_text(value));
  return rule;
}

Json settings_of(const Rule& rule) {
  Json given = settings_in(rule.options);
  if (rule.excludes) given["profile"] = kNoProfile;
  return given;
}

void refuse(const std::filesystem::path& program, const std::string& cause) {
  throw std::runtime_error("no rule for '" + to_text(program) + "': " + cause);
}

}  // namespace secheap::rules
