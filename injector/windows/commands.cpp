#include "commands/commands.h"

namespace secheap {

std::vector<Command> platform_commands() {
  std::vector<Command> commands;
  return commands;
}

}  // namespace secheap
