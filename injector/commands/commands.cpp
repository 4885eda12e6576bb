// The list of commands, and the two that are too small for a file: `run` and `options`.
#include <fmt/format.h>

#include <charconv>
#include <climits>

#include "command.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/supervisor.h"
#include "common/terminal.h"
#include "config/options.h"
#include "os/platform.h"
#include "rules/rule.h"

namespace secheap {
namespace {

std::optional<int> read_error_code(const Arguments& given) {
  if (!given.has("--error-exitcode")) return std::nullopt;
  constexpr int kHighest = os::kIsWindows ? INT_MAX : 255;
  const std::string text = given.value("--error-exitcode");
  int code = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), code).ptr;
  if (*end != '\0' || code < 1 || code > kHighest)
    throw UsageError(fmt::format("--error-exitcode takes a number from 1 to {}, not '{}'", kHighest, text));
  return code;
}

int run_program(Arguments given) {
  const std::optional<int> error_code = read_error_code(given);
  const bool debugs = given.has("--debug");
  if (debugs) given.given["--set"].insert(given.given["--set"].begin(), "guard_all=on");
  const Options options = options_with_environment(given);
  if (debugs && options.heap == HeapChoice::kSystem)
    throw UsageError("--debug needs SecHeap's own heap, so it cannot go with compat or heap=system");
  if (!error_code && !debugs) return run_protected(given.program, options);
  Supervisor supervisor(error_code, debugs);
  return run_supervised(given.program, options, supervisor);
}

Command run_command() {
  using enum Parameter::Kind;
  return {
      .name = "run",
      .summary = "Start a program with the hardened heap",
      .parameters = {{kFlag, "--debug", "Stop a bad access at its instruction, and print source lines; slow"},
                     {kValue, "--error-exitcode", "Exit N if the program or a descendant had a violation",
                      "N"}},
      .takes_settings = true,
      .takes_program = true,
      .usage_code = kExitOwnFailure,
      .failure_code = kExitOwnFailure,
      .run = run_program,
  };
}

int list_options(const Arguments& /*arguments*/) {
  Table table{{"OPTION"}};
  for (const std::string_view profile : find_option("profile")->choices) table[0].emplace_back(profile);
  table[0].emplace_back("MEANING");

  for (const OptionSpec& spec : option_table()) {
    std::vector<std::string>& row = table.emplace_back();
    row.emplace_back(spec.name);
    for (size_t profile = 0; profile < kProfileCount; ++profile) {
      const std::string value = value_text(options_for(static_cast<Profile>(profile)), spec);
      row.push_back(value.empty() ? "-" : value);
    }
    Text<512> meaning;
    write_syntax(meaning << spec.meaning << " [", spec);
    row.emplace_back((meaning << ']').view());
  }
  print(format_table(table));
  return 0;
}

Command options_command() {
  return {
      .name = "options",
      .summary = "List each option, with its value in each profile and its meaning",
      .run = list_options,
  };
}

}  // namespace

std::vector<Command> all_commands() {
  std::vector<Command> commands{run_command()};
  for (const Command& command : platform_commands()) commands.push_back(command);
  for (const Command& command : rules::commands()) commands.push_back(command);
  commands.insert(commands.end(), {status_command(), events_command(), symbolize_command(),
                                   selftest_command(), options_command()});
  return commands;
}

}  // namespace secheap
