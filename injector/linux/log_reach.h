// Whether another process's events can reach a log that `secheap events` reads. Its sandbox or its user may
// have changed since it started, so this goes by how it is now.
#pragma once

#include <cstdint>
#include <string>

#include "report/record.h"

namespace secheap {

// Empty if they can, or if the caller may not look into the process.
std::string obstacle_to_events(uint32_t pid, const Record& record);

}  // namespace secheap
