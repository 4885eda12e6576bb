#include "common/platform.h"
#include "common/terminal.h"
#include "parser.h"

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
