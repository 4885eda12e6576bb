// Each is defined in the file of its name.
#pragma once

#include "command.h"

namespace secheap {

Command run_command();

Command selftest_command();
Command status_command();
Command events_command();
Command symbolize_command();

Command options_command();

// The commands that only this system has.
std::vector<Command> platform_commands();

}  // namespace secheap
