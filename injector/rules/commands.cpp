#include "rules/commands.h"

#include <algorithm>

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/rule_match.h"
#include "os/platform.h"
#include "rules/changes.h"
#include "rules/listing.h"
#include "rules/rule_file.h"
#include "rules/store.h"

namespace secheap {
namespace {

using rules::line_about;
using rules::Purpose;
using rules::Rule;

std::filesystem::path program_in(const Arguments& arguments) {
  return rules::normal_path(to_path(arguments.value("PATH")));
}

// A rule's path may have become a link since.
const Rule& existing_rule(const rules::RulesByKey& known, const Arguments& arguments, const char* advice) {
  auto found = known.find(rules::key_of(to_path(arguments.value("PATH"))));
  if (found == known.end()) found = known.find(rules::key_of(program_in(arguments)));
  if (found == known.end())
    throw std::runtime_error("there is no rule for '" + to_text(program_in(arguments)) + "'" + advice);
  return found->second;
}

Rule rule_in(Arguments arguments) {
  const auto is_off = [](const std::string& setting) { return equal_ignoring_case(setting, "profile=off"); };
  const bool excludes = equal_ignoring_case(arguments.value("--profile"), kNoProfile) ||
                        std::erase_if(arguments.given["--set"], is_off) != 0;
  if (excludes) arguments.given.erase("--profile");
  return rules::make_rule(program_in(arguments), settings_text(arguments), excludes);
}

// The store also counts it as a change when it mends a rule whose settings stay.
int commit_one(rules::Store& store, const rules::RulesByKey& before, const Rule& rule, bool changed) {
  store.commit();
  const std::string changes = rules::describe_changes(before, rules::rules_in(store));
  print(changes.empty() ? line_about(changed ? "changed" : "unchanged", rule.path) : changes);
  store.warn_about({rule});
  return 0;
}

int add_rule(const Arguments& arguments) {
  const Rule rule = rule_in(arguments);
  const auto store = rules::open_store(Purpose::kChange);
  const rules::RulesByKey before = rules::rules_in(*store);
  const bool changed = store->put(rule);
  const bool needs_program = !rule.excludes && !rules::has_star(rule.path);
  if (std::error_code ignored; needs_program && !exists(rule.path, ignored))
    rules::refuse(rule.path, "no such program");
  return commit_one(*store, before, rule, changed);
}

int set_rule(const Arguments& arguments) {
  if (arguments.given.size() == 1)
    throw UsageError("auto set takes the settings to change; see 'secheap auto set --help'");
  const auto is_list = [](const std::string& setting) {
    return equal_ignoring_case(setting.substr(0, setting.find('=')), "tolerate");
  };
  const rules::Edit edit{rule_in(arguments), std::ranges::any_of(arguments.values("--set"), is_list),
                         arguments.values("--no-tolerate")};
  const auto store = rules::open_store(Purpose::kChange);
  const rules::RulesByKey before = rules::rules_in(*store);
  const Rule rule = rules::edited(existing_rule(before, arguments, "; 'secheap auto add' makes one"), edit);
  return commit_one(*store, before, rule, store->put(rule));
}

int remove_rule(const Arguments& arguments) {
  const bool removes_all = arguments.has("--all");
  if (removes_all == arguments.has("PATH")) throw UsageError("auto remove takes either PATH or --all");
  const auto store = rules::open_store(removes_all ? Purpose::kClear : Purpose::kRemove);
  rules::RulesByKey before;
  try {
    before = rules::rules_in(*store);
  } catch (const std::runtime_error& error) {
    if (!removes_all) throw;
    complain(std::string("warning: ") + error.what());
  }
  if (removes_all) {
    store->remove_all();
  } else {
    store->remove(existing_rule(before, arguments, "").path);
  }
  store->commit();
  // An installer gives this process no standard output, and the change is made whether or not it is seen.
  write_stream(Stream::kOutput, rules::describe_changes(before, rules::rules_in(*store)));
  return 0;
}

int list_rules(const Arguments& arguments) {
  const auto store = rules::open_store(Purpose::kList);
  std::vector<rules::ListedRule> listed;
  for (const Rule& rule : store->rules()) listed.push_back({rule, store->health(rule)});
  print(arguments.has("--json") ? rules::write_rule_file(listed) : rules::format_rules(listed));
  store->warn_about({});
  return 0;
}

// The store goes by a rule's effect, which a policy can make equal for a while. A file may still name the
// profile that the rule has by default.
bool sets_other_options(const Rule& stored, const Rule& wanted) {
  const Json own = rules::settings_of(stored);
  Json others = rules::settings_of(wanted);
  if (!own.contains("profile")) others.erase("profile");
  return own != others;
}

int import_file(const Arguments& arguments) {
  const bool only_check = arguments.has("--check");
  const bool replaces = arguments.has("--replace");
  const std::vector<Rule> wanted = rules::read_rule_file(to_path(arguments.value("FILE")));
  const auto store = rules::open_store(only_check ? Purpose::kCheck
                                       : replaces ? Purpose::kReplace
                                                  : Purpose::kChange);
  const rules::RulesByKey before = rules::rules_in(*store);
  rules::RulesByKey others = before;
  std::string drift;
  std::string mended;
  for (const std::filesystem::path& file : store->damaged_files()) {
    drift += line_about("damaged", file);
    mended += line_about("mended", file);
  }
  for (const Rule& rule : wanted) {
    const auto known = others.extract(rules::key_of(rule.path));
    if (!store->put(rule) && !(known && sets_other_options(known.mapped(), rule))) continue;
    drift += line_about(known ? "differs" : "missing", rule.path);
    if (known && known.mapped().options == rule.options && known.mapped().excludes == rule.excludes)
      mended += line_about("mended", rule.path);
  }
  for (const auto& [key, rule] : others) {
    if (replaces && store->remove(rule.path)) drift += line_about("extra", rule.path);
  }
  if (!only_check) store->commit();
  const std::string changes =
      only_check ? drift : mended + rules::describe_changes(before, rules::rules_in(*store));
  write_stream(Stream::kOutput, changes.empty() ? "The rules are as the file has them.\n" : changes);
  store->warn_about(wanted);
  return only_check && !changes.empty() ? kExitFailure : 0;
}

}  // namespace

std::vector<Command> auto_commands() {
  using enum Parameter::Kind;
  std::vector<Command> commands{
      {.name = "auto", .summary = "Protect programs whenever they start"},
      {.name = "auto add",
       .summary = "Add the rule for one program, or replace all of its settings",
       .parameters = {{kOperand, "PATH",
                       os::kIsWindows
                           ? "The program's file"
                           : "The program's file. It may hold *, and '--profile off' excludes it."}},
       .takes_settings = true,
       .run = add_rule},
      {.name = "auto set",
       .summary = "Change some of a rule's settings, and keep the rest",
       .parameters = {{kOperand, "PATH", "The path of the rule"},
                      {kValues, "--no-tolerate", "Remove an entry that --tolerate added", "ENTRY"}},
       .takes_settings = true,
       .run = set_rule},
      {.name = "auto remove",
       .summary = "Remove a program's rule",
       .parameters = {{kOptionalOperand, "PATH", "The program's file"},
                      {kFlag, "--all", "Remove all of SecHeap's rules"}},
       .run = remove_rule},
      {.name = "auto list",
       .summary = "List the rules, with their health and the settings in force",
       .parameters = {{kFlag, "--json", "Print a rule file"}},
       .run = list_rules},
      {.name = "auto import",
       .summary = "Apply a rule file, whole or not at all",
       .parameters = {{kOperand, "FILE", "What 'auto list --json' prints"},
                      {kFlag, "--replace", "Also remove the rules that the file lacks"},
                      {kFlag, "--check", "Change nothing, and exit 1 if the import would"}},
       .run = import_file},
  };
  for (const Command& command : rules::own_commands()) commands.push_back(command);
  return commands;
}

}  // namespace secheap
