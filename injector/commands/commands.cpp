#include "commands/commands.h"

namespace secheap {

std::vector<Command> all_commands() {
  std::vector<Command> commands{run_command()};
  for (const Command& command : platform_commands()) commands.push_back(command);
  commands.push_back(selftest_command());
  commands.push_back(options_command());
  return commands;
}

}  // namespace secheap
