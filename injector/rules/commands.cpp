#include "rules/commands.h"

#include <map>
#include <set>

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "rules/browsers.h"
#include "rules/ifeo.h"
#include "rules/ledger.h"
#include "rules/program.h"
#include "rules/rule_file.h"

namespace secheap {
namespace {

using rules::Rule;
using rules::RuleStore;

std::filesystem::path own_folder() { return rules::normal_path(own_path()).parent_path(); }

std::filesystem::path program_in(const Arguments& arguments) {
  return rules::normal_path(to_path(arguments.value("PATH")));
}

std::string line_about(std::string_view what, const std::filesystem::path& program) {
  return std::string(what) + ": " + printable(to_text(program)) + '\n';
}

std::set<std::wstring, rules::IgnoringCase> paths_of(const std::vector<Rule>& list) {
  std::set<std::wstring, rules::IgnoringCase> paths;
  for (const Rule& rule : list) paths.insert(rule.path);
  return paths;
}

void warn_of_browser(const std::filesystem::path& program) {
  if (rules::browser_kind(program) != rules::Browser::kChromium) return;
  complain("warning: '" + to_text(program) +
           "' is built on Chromium, whose tabs work under a rule only while its main process is protected. "
           "Restart it if it is open, and remove this rule before you set Disabled=1");
}

int add_rule(const Arguments& arguments) {
  const Rule rule{program_in(arguments), rules::normal_options(settings_text(arguments))};
  rules::require_administrator();
  rules::require_safe_install(own_folder());
  RuleStore store;
  const bool is_known = paths_of(store.rules()).contains(rule.path);
  const bool changed = store.put(rule, own_folder());
  if (std::error_code ignored; !exists(rule.path, ignored)) rules::refuse(rule.path, "no such program");
  store.commit();
  print(line_about(!changed ? "unchanged" : is_known ? "changed" : "added", rule.path));
  warn_of_browser(rule.path);
  return 0;
}

int remove_rule(const Arguments& arguments) {
  if (arguments.has("--all") == arguments.has("PATH"))
    throw UsageError("auto remove takes either PATH or --all");
  rules::require_administrator();
  RuleStore store;
  if (arguments.has("--all")) {
    store.remove_all();
    store.commit();
    return 0;
  }
  const std::filesystem::path program = program_in(arguments);
  if (!store.remove(program)) throw std::runtime_error("there is no rule for '" + to_text(program) + "'");
  store.commit();
  print(line_about("removed", program));
  return 0;
}

int list_rules(const Arguments& arguments) {
  const RuleStore store;
  std::vector<rules::ListedRule> listed;
  Table table{{"HEALTH", "PATH", "SETTINGS"}};
  for (const Rule& rule : store.rules()) {
    listed.push_back({rule, store.health(rule)});
    table.push_back({std::string(listed.back().health), to_text(rule.path), rule.options});
  }
  if (arguments.has("--json")) {
    print(rules::write_rule_file(listed));
  } else {
    print(listed.empty() ? "No rules.\n" : format_table(table));
  }
  return 0;
}

int import_file(const Arguments& arguments) {
  const bool only_check = arguments.has("--check");
  const std::vector<Rule> wanted = rules::read_rule_file(to_path(arguments.value("FILE")));
  const std::filesystem::path folder = own_folder();
  if (!only_check) {
    rules::require_administrator();
    rules::require_safe_install(folder);
  }

  RuleStore store;
  auto others = paths_of(store.rules());
  std::string changes;
  const auto note = [&](const char* done, const char* to_do, const std::filesystem::path& program) {
    changes += line_about(only_check ? to_do : done, program);
  };
  for (const Rule& rule : wanted) {
    const bool is_known = others.erase(rule.path) != 0;
    if (store.put(rule, folder))
      note(is_known ? "changed" : "added", is_known ? "differs" : "missing", rule.path);
  }
  for (const std::wstring& program : others) {
    if (arguments.has("--replace") && store.remove(program)) note("removed", "extra", program);
  }
  if (!only_check) store.commit();
  // An installer gives this process no standard output, and the rules are in place whether or not this is
  // seen.
  write_stream(Stream::kOutput, changes.empty() ? "The rules are as the file has them.\n" : changes);
  for (const Rule& rule : wanted) warn_of_browser(rule.path);
  return only_check && !changes.empty() ? kExitFailure : 0;
}

int save_rules(const Arguments& /*arguments*/) {
  rules::require_administrator();
  rules::save_copy(RuleStore().rules());
  return 0;
}

// Rules that are as they were are left alone, whatever their health.
int restore_rules(const Arguments& /*arguments*/) {
  rules::require_administrator();
  const std::filesystem::path folder = own_folder();
  rules::require_safe_install(folder);
  const std::vector<Rule> saved = rules::saved_copy();
  const auto saved_paths = paths_of(saved);
  RuleStore store;
  std::map<std::wstring, std::string, rules::IgnoringCase> present;
  for (const Rule& rule : store.rules()) {
    present[rule.path] = rule.options;
    if (!saved_paths.contains(rule.path)) store.remove(rule.path);
  }
  int exit_code = 0;
  for (const Rule& rule : saved) {
    if (present.contains(rule.path) && present[rule.path] == rule.options) continue;
    // One rule that can no longer be had must not cost the others.
    try {
      RuleStore changed = store;
      changed.put(rule, folder);
      store = std::move(changed);
    } catch (const std::runtime_error& error) {
      complain(error.what());
      exit_code = kExitFailure;
    }
  }
  store.commit();
  return exit_code;
}

}  // namespace

std::vector<Command> auto_commands() {
  using enum Parameter::Kind;
  return {
      {.name = "auto", .summary = "Protect programs whenever they start"},
      {.name = "auto add",
       .summary = "Add or change the rule for one program",
       .parameters = {{kOperand, "PATH", "The program's file"}},
       .takes_settings = true,
       .run = add_rule},
      {.name = "auto remove",
       .summary = "Remove a program's rule",
       .parameters = {{kOptionalOperand, "PATH", "The program's file"},
                      {kFlag, "--all", "Remove all of SecHeap's rules"}},
       .run = remove_rule},
      {.name = "auto list",
       .summary = "List the rules, with their health",
       .parameters = {{kFlag, "--json", "Print a rule file"}},
       .run = list_rules},
      {.name = "auto import",
       .summary = "Apply a rule file, whole or not at all",
       .parameters = {{kOperand, "FILE", "What 'auto list --json' prints"},
                      {kFlag, "--replace", "Also remove the rules that the file lacks"},
                      {kFlag, "--check", "Change nothing, and exit 1 if the import would"}},
       .run = import_file},
      {.name = "auto save", .summary = "Keep a copy of the rules, as the installer does", .run = save_rules},
      {.name = "auto restore", .summary = "Go back to that copy", .run = restore_rules},
  };
}

}  // namespace secheap
