// The list of commands, and the two that are too small for a file: `run` and `options`.
#include "command.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/options.h"
#include "rules/rule.h"

namespace secheap {
namespace {

int run_program(const Arguments& given) {
  return run_protected(given.program, options_with_environment(given));
}

Command run_command() {
  return {
      .name = "run",
      .summary = "Start a program with the hardened heap",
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
