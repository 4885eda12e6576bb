#include "commands/commands.h"

namespace secheap {

std::vector<Command> platform_commands() { return {}; }

}  // namespace secheap
