#include "commands/commands.h"

#include "windows/attach.h"

namespace secheap {

std::vector<Command> platform_commands() { return {attach_command()}; }

}  // namespace secheap
