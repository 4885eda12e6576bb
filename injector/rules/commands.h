#pragma once

#include "command.h"

namespace secheap {

// The group `auto` and its commands.
std::vector<Command> auto_commands();

}  // namespace secheap
