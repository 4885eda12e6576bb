#include "rules/store.h"

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "rules/rule.h"
#include "rules/windows/database.h"
#include "rules/windows/ifeo.h"
#include "rules/windows/program.h"
#include "windows/win32.h"

namespace secheap::rules {
namespace {

std::filesystem::path own_folder() { return normal_path(own_path()).parent_path(); }

class RegistryStore final : public Store {
 public:
  [[nodiscard]] std::vector<Rule> rules() const override { return ifeo_.rules(); }
  std::string_view health(const Rule& rule) override { return ifeo_.health(rule); }

  void warn_about(const std::vector<Rule>& added) override {
    for (const std::string& message : under_policy({}).invalid_settings) complain("warning: " + message);
    if (is_disabled()) complain("warning: no rule applies while the policy Disabled is on");
    for (const Rule& rule : added) {
      if (!starts_sandbox(rule.path)) continue;
      complain("warning: '" + to_text(rule.path) +
               "' seems to start its own file in a sandbox, which works under a rule only while its main "
               "process is protected. "
               "Restart it if it is open, and remove this rule before you set Disabled=1");
    }
  }

  bool put(const Rule& rule) override {
    if (rule.excludes)
      refuse(rule.path,
             "the profile off exists only on Linux; on Windows leave the rule out, or use the policy "
             "Exclusions");
    return ifeo_.put(rule, folder_);
  }
  bool remove(const std::filesystem::path& program) override { return ifeo_.remove(program); }
  void remove_all() override { ifeo_.remove_all(); }
  void commit() override { ifeo_.commit(); }

 private:
  Ifeo ifeo_;
  std::filesystem::path folder_ = own_folder();
};

int save_rules(const Arguments& /*arguments*/) {
  require_administrator();
  save_copy(Ifeo().rules());
  return 0;
}

// Rules that are as they were are left alone, whatever their health.
int restore_rules(const Arguments& /*arguments*/) {
  const auto store = open_store(Purpose::kReplace);
  const RulesByKey before = rules_in(*store);
  RulesByKey saved;
  for (const Rule& rule : saved_copy()) saved[key_of(rule.path)] = rule;
  for (const Rule& rule : store->rules()) {
    const auto found = saved.find(key_of(rule.path));
    if (found == saved.end()) {
      store->remove(rule.path);
    } else if (found->second.options == rule.options) {
      saved.erase(found);
    }
  }
  int exit_code = 0;
  for (const auto& [key, rule] : saved) {
    // One rule that can no longer be had must not cost the others.
    try {
      store->put(rule);
    } catch (const std::runtime_error& error) {
      complain(error.what());
      exit_code = kExitFailure;
    }
  }
  store->commit();
  write_stream(Stream::kOutput, describe_changes(before, rules_in(*store)));
  return exit_code;
}

}  // namespace

std::unique_ptr<Store> open_store(Purpose purpose) {
  if (purpose > Purpose::kCheck) require_administrator();
  if (purpose == Purpose::kChange || purpose == Purpose::kReplace) require_safe_install(own_folder());
  return std::make_unique<RegistryStore>();
}

std::string key_of(const std::filesystem::path& program) { return to_utf8(in_upper_case(program)); }

std::vector<Command> own_commands() {
  return {
      {.name = "auto save", .summary = "Keep a copy of the rules, as the installer does", .run = save_rules},
      {.name = "auto restore", .summary = "Go back to that copy", .run = restore_rules},
  };
}

}  // namespace secheap::rules
