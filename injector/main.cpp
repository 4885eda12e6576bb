// Reads the command line, and runs the command that it names.
#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>

#include "command.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"

namespace secheap {
namespace {

struct Invocation {
  const Command* command = nullptr;  // Null if the help or the version was asked for, and has been printed.
  Arguments arguments;
};

using Kind = Parameter::Kind;

class HelpFormatter : public CLI::Formatter {
 public:
  explicit HelpFormatter(bool takes_program) : takes_program_(takes_program) {}

  std::string make_usage(const CLI::App* app, std::string name) const override {
    std::string usage = CLI::Formatter::make_usage(app, std::move(name));
    if (takes_program_) usage.insert(usage.find_last_not_of('\n') + 1, " -- PROGRAM [ARGS...]");
    return usage;
  }
  std::string make_option_opts(const CLI::Option* option) const override {
    return option->get_type_name().empty() ? "" : ' ' + option->get_type_name();
  }

 private:
  bool takes_program_;
};

std::vector<Parameter> parameters_of(const Command& command) {
  std::vector<Parameter> parameters =
      command.takes_settings ? settings_parameters() : std::vector<Parameter>{};
  parameters.insert(parameters.end(), command.parameters.begin(), command.parameters.end());
  return parameters;
}

void declare(CLI::App& app, const Parameter& parameter) {
  if (parameter.kind == Kind::kFlag) {
    app.add_flag(parameter.name, parameter.help)->disable_flag_override();
    return;
  }
  CLI::Option* option = app.add_option(parameter.name, CLI::callback_t{}, parameter.help);
  option->type_name(parameter.value_name)->required(parameter.kind == Kind::kOperand);
  if (parameter.kind == Kind::kValue || parameter.kind == Kind::kValues) option->take_all();
  if (parameter.kind == Kind::kOperands) option->expected(0, -1)->allow_extra_args();
}

CLI::App* declare(CLI::App& root, const Command& command) {
  const size_t space = command.name.find(' ');
  CLI::App* parent = space == std::string::npos ? &root : root.get_subcommand(command.name.substr(0, space));
  CLI::App* app = parent->add_subcommand(command.name.substr(space + 1), command.summary);
  app->formatter(std::make_shared<HelpFormatter>(command.takes_program));
  for (const Parameter& parameter : parameters_of(command)) declare(*app, parameter);
  return app;
}

// The program starts after "--", or at the first word that is neither a flag nor a flag's value. The library
// never sees its words, so it cannot take one for its own.
std::vector<std::string> take_program(const Command& command, std::vector<std::string>& words) {
  const std::vector<Parameter> parameters = parameters_of(command);
  auto end = words.begin() + 1;
  while (end != words.end() && *end != "--" && end->starts_with('-')) {
    const auto parameter = std::ranges::find(parameters, *end++, &Parameter::name);
    const bool takes_value = parameter != parameters.end() && parameter->kind != Kind::kFlag;
    if (takes_value && end != words.end() && *end != "--") ++end;
  }
  std::vector<std::string> program(end != words.end() && *end == "--" ? end + 1 : end, words.end());
  words.erase(end, words.end());
  return program;
}

// The most specific command that the first words name.
const Command* find_command(const std::vector<Command>& commands, const std::vector<std::string>& words) {
  const Command* found = nullptr;
  for (const Command& command : commands) {
    if (!words.empty() && command.name == words[0]) found = &command;
    if (words.size() > 1 && command.name == words[0] + ' ' + words[1]) return &command;
  }
  return found;
}

[[noreturn]] void reject(const Command* command, const std::string& cause) {
  const std::string help = command == nullptr ? "secheap --help" : "secheap " + command->name + " --help";
  throw Failure(command == nullptr ? kExitUsage : command->usage_code, cause + "; see '" + help + "'");
}

// Throws a Failure with the command's `usage_code`.
Invocation parse_command_line(const std::vector<Command>& commands, std::vector<std::string> words) {
  const Command* command = find_command(commands, words);
  Invocation invocation{.command = command};
  if (command == nullptr && !words.empty() && !words[0].starts_with('-')) {
    const bool is_for_windows = words[0] == "attach";
    reject(nullptr, is_for_windows ? "'" + words[0] + "' exists only on Windows"
                                   : "there is no command '" + words[0] + "'");
  }
  if (command != nullptr && command->takes_program)
    invocation.arguments.program = take_program(*command, words);

  CLI::App root("SecHeap gives a program a hardened heap, without rebuilding it.", "secheap");
  root.allow_windows_style_options(false)->require_subcommand(0, 1);
  root.formatter(std::make_shared<HelpFormatter>(false));
  root.set_version_flag("--version", "secheap " SECHEAP_VERSION, "Print the version and exit");
  const CLI::App* chosen = nullptr;
  for (const Command& each : commands) {
    const CLI::App* app = declare(root, each);
    if (&each == command) chosen = app;
  }

  try {
    root.parse(std::vector<std::string>(words.rbegin(), words.rend()));
  } catch (const CLI::CallForHelp&) {
    print(root.help());
    return {};
  } catch (const CLI::CallForVersion&) {
    print(root.version() + '\n');
    return {};
  } catch (const CLI::ParseError& error) {
    reject(command, error.what());
  }
  if (chosen == nullptr || !command->run) reject(command, "name a command");
  if (command->takes_program && invocation.arguments.program.empty())
    reject(command, "name a program to run");

  for (const Parameter& parameter : parameters_of(*command)) {
    const CLI::Option* option = chosen->get_option(parameter.name);
    if (option->count() > 0) invocation.arguments.given[parameter.name] = option->results();
  }
  return invocation;
}

}  // namespace

}  // namespace secheap

int main(int argc, char** argv) {
  using namespace secheap;
  int usage_code = kExitUsage;
  int failure_code = kExitFailure;
  try {
    const std::vector<Command> commands = all_commands();
    const auto [command, arguments] = parse_command_line(commands, command_arguments(argc, argv));
    if (command == nullptr) return 0;
    usage_code = command->usage_code;
    failure_code = command->failure_code;
    return command->run(arguments);
  } catch (const Failure& failure) {
    complain(failure.what());
    return failure.exit_code();
  } catch (const UsageError& error) {
    complain(error.what());
    return usage_code;
  } catch (const std::exception& error) {
    complain(error.what());
    return failure_code;
  }
}
