// Whether a process can take the hook. The checks only read: a process that refuses is never touched.
#pragma once

#include <windows.h>

#include "inject/error.h"
#include "inject/files.h"

namespace secheap::inject {

// From the process, not from its file: a .NET AnyCPU program has a 32-bit header and runs in 64 bits.
Error find_bitness(HANDLE process, Bitness& bitness);

// The name of SecHeap's file that the error lies with. Empty if it lies with none.
std::wstring_view file_at_fault(Error error, HANDLE process);

Error check_policies(HANDLE process, const Path& dll, DllFeatures features);

enum class Access { kGranted, kDenied, kUnknown };
// Whether the process's own token may load the file. A sandboxed process's may not.
Access access_to(HANDLE process, const Path& dll);

}  // namespace secheap::inject
