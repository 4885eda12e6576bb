#pragma once

#include <optional>
#include <string>
#include <vector>

namespace secheap {

// Runs a program from the PATH, without a shell, and gives its standard output. Nothing if it cannot be
// started. linux/ and windows/ each provide it.
std::optional<std::string> output_of_tool(const std::vector<std::string>& words);

}  // namespace secheap
