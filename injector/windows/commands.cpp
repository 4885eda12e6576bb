#include "commands/commands.h"

#include "windows/attach.h"

namespace secheap {

std::vector<Command> platform_commands() {
  std::vector<Command> commands{attach_command()};
  return commands;
}

}  // namespace secheap
