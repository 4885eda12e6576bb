#include "commands/commands.h"

#include "rules/commands.h"
#include "windows/attach.h"

namespace secheap {

std::vector<Command> platform_commands() {
  std::vector<Command> commands{attach_command()};
  for (const Command& command : auto_commands()) commands.push_back(command);
  return commands;
}

}  // namespace secheap
