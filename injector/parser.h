#pragma once

#include <string>
#include <vector>

#include "command.h"

namespace secheap {

struct Invocation {
  const Command* command = nullptr;  // Null if the help or the version was asked for, and has been printed.
  Arguments arguments;
};

// Throws a Failure with the command's `usage_code`.
Invocation parse_command_line(const std::vector<Command>& commands, std::vector<std::string> words);

}  // namespace secheap
