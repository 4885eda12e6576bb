#include "commands/commands.h"

#include "rules/commands.h"

namespace secheap {

std::vector<Command> all_commands() {
  std::vector<Command> commands{run_command()};
  for (const Command& command : platform_commands()) commands.push_back(command);
  for (const Command& command : auto_commands()) commands.push_back(command);
  commands.insert(commands.end(),
                  {status_command(), events_command(), symbolize_command(), selftest_command()});
  commands.push_back(options_command());
  return commands;
}

}  // namespace secheap
