#include "rules/commands.h"

#include <map>

#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/rule_match.h"
#include "os/platform.h"
#include "rules/rule_file.h"
#include "rules/store.h"

namespace secheap {
namespace {

using rules::Purpose;
using rules::Rule;

std::filesystem::path program_in(const Arguments& arguments) {
  return rules::normal_path(to_path(arguments.value("PATH")));
}

std::string line_about(std::string_view what, const std::filesystem::path& program) {
  return std::string(what) + ": " + printable(to_text(program)) + '\n';
}

std::map<std::string, std::filesystem::path> paths_in(const rules::Store& store) {
  std::map<std::string, std::filesystem::path> paths;
  for (const Rule& rule : store.rules()) paths.emplace(rules::key_of(rule.path), rule.path);
  return paths;
}

Rule rule_in(Arguments arguments) {
  const bool excludes = equal_ignoring_case(arguments.value("--profile"), kNoProfile) ||
                        std::erase(arguments.given["--set"], "profile=off") != 0;
  if (excludes) arguments.given.erase("--profile");
  return rules::make_rule(program_in(arguments), settings_text(arguments) + (excludes ? ":profile=off" : ""));
}

int add_rule(const Arguments& arguments) {
  const Rule rule = rule_in(arguments);
  const auto store = rules::open_store(Purpose::kChange);
  const bool is_known = paths_in(*store).contains(rules::key_of(rule.path));
  const bool changed = store->put(rule);
  const bool needs_program = !rule.excludes && !rules::has_star(rule.path);
  if (std::error_code ignored; needs_program && !exists(rule.path, ignored))
    rules::refuse(rule.path, "no such program");
  store->commit();
  print(line_about(!changed ? "unchanged" : is_known ? "changed" : "added", rule.path));
  store->warn_about({rule});
  return 0;
}

int remove_rule(const Arguments& arguments) {
  if (arguments.has("--all") == arguments.has("PATH"))
    throw UsageError("auto remove takes either PATH or --all");
  const auto store = rules::open_store(arguments.has("--all") ? Purpose::kClear : Purpose::kRemove);
  if (arguments.has("--all")) {
    store->remove_all();
    store->commit();
    return 0;
  }
  // A rule's path may have become a link since.
  std::filesystem::path program = to_path(arguments.value("PATH"));
  if (!paths_in(*store).contains(rules::key_of(program))) program = program_in(arguments);
  if (!store->remove(program)) throw std::runtime_error("there is no rule for '" + to_text(program) + "'");
  store->commit();
  print(line_about("removed", program));
  return 0;
}

int list_rules(const Arguments& arguments) {
  const auto store = rules::open_store(Purpose::kList);
  std::vector<rules::ListedRule> listed;
  Table table{{"HEALTH", "PATH", "SETTINGS"}};
  for (const Rule& rule : store->rules()) {
    listed.push_back({rule, store->health(rule)});
    table.push_back({std::string(listed.back().health), to_text(rule.path), rules::describe_settings(rule)});
  }
  if (arguments.has("--json")) {
    print(rules::write_rule_file(listed));
  } else {
    print(listed.empty() ? "No rules.\n" : format_table(table));
  }
  store->warn_about({});
  return 0;
}

int import_file(const Arguments& arguments) {
  const bool only_check = arguments.has("--check");
  const bool replaces = arguments.has("--replace");
  const std::vector<Rule> wanted = rules::read_rule_file(to_path(arguments.value("FILE")));
  const auto store = rules::open_store(only_check ? Purpose::kCheck
                                       : replaces ? Purpose::kReplace
                                                  : Purpose::kChange);
  auto others = paths_in(*store);
  std::string changes;
  const auto note = [&](const char* done, const char* to_do, const std::filesystem::path& program) {
    changes += line_about(only_check ? to_do : done, program);
  };
  for (const std::filesystem::path& file : store->damaged_files()) note("mended", "damaged", file);
  for (const Rule& rule : wanted) {
    const bool is_known = others.erase(rules::key_of(rule.path)) != 0;
    if (store->put(rule)) note(is_known ? "changed" : "added", is_known ? "differs" : "missing", rule.path);
  }
  for (const auto& [key, program] : others) {
    if (replaces && store->remove(program)) note("removed", "extra", program);
  }
  if (!only_check) store->commit();
  // An installer gives this process no standard output, and the rules are in place whether or not this is
  // seen.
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
       .summary = "Add or change the rule for one program",
       .parameters = {{kOperand, "PATH",
                       os::kIsWindows
                           ? "The program's file"
                           : "The program's file. It may hold *, and '--profile off' excludes it."}},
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
  };
  for (const Command& command : rules::own_commands()) commands.push_back(command);
  return commands;
}

}  // namespace secheap
