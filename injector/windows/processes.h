#pragma once

#include <windows.h>

#include <functional>

#include "common/platform.h"
#include "common/records.h"

namespace secheap {

// `handle` has PROCESS_QUERY_LIMITED_INFORMATION, and keeps the pid that of one process. It is null if that
// was denied, and `process` then has the file's name alone.
void for_each_process(const std::function<void(const LiveProcess& process, HANDLE handle)>& visit);

// Each module's full path, which the process itself has written. Empty if the list cannot be read.
std::vector<fs::path> modules_of(HANDLE process);

}  // namespace secheap
