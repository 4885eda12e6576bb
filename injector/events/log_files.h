// Which files `secheap events` reads.
#pragma once

#include <string>
#include <vector>

namespace secheap {

// The log_path of SECHEAP_OPTIONS, or else every usual log that this account may see. Each comes after its
// rotated parts.
std::vector<std::string> usual_logs();

// Windows' shells leave * and ? in a file's name to the program.
std::vector<std::string> expand_wildcards(const std::vector<std::string>& files);

}  // namespace secheap
