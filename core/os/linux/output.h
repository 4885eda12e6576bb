#pragma once

#include <string_view>

#include "os/output.h"

namespace secheap::os {

// A closed pipe or a limit on file sizes makes this fail, and raises no signal. Without an offset it writes
// at the file's position.
bool write_all(long descriptor, std::string_view text, long offset = -1);

// Notes which file standard error is. From then on nothing is written to another that takes its descriptor.
void note_standard_error();
// Whether descriptor 2 is still that file. Call it before a filter goes in, which may forbid asking.
bool has_first_standard_error();

// False if the line was lost, unless the machine has no syslog.
bool send_to_syslog(std::string_view socket_path, Action action, std::string_view line);

}  // namespace secheap::os
