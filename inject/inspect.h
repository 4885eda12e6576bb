// Whether a process can take the hook. These only look: a process that refuses is never touched.
#pragma once

#include <windows.h>

#include "inject/files.h"
#include "inject/obstacle.h"

namespace secheap::inject {

// From the process, not from its file: a .NET AnyCPU program has a 32-bit header and runs in 64 bits.
Obstacle find_bitness(HANDLE process, Bitness& bitness);

// The name of SecHeap's file that the obstacle lies with. Empty if it lies with none.
std::wstring_view file_at_fault(Obstacle obstacle, HANDLE process);

Obstacle check_policies(HANDLE process, const Path& dll, Marks marks);

enum class Access { kGranted, kDenied, kUnknown };
// Whether the process's own token may load the file. A sandboxed process's may not.
Access access_to(HANDLE process, const Path& dll);

}  // namespace secheap::inject
