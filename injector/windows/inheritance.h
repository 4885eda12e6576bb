// What a launcher got from its parent that was meant for the program.
#pragma once

#include <windows.h>

#include <array>

namespace secheap {

// Closes the standard handles and every other inherited one, and leaves the working folder. Until then a pipe
// would not end when the program closes it, and a file or folder could not be deleted.
void release_inheritance(bool keeps_standard_error);

// The mitigation policies that this process was given, as PROC_THREAD_ATTRIBUTE_MITIGATION_POLICY takes them.
// A child does not inherit them.
std::array<DWORD64, 2> given_mitigations();

// Lets no more accounts open `process` than may open this one.
void pass_on_access_list(HANDLE process);

// Gives `job` the limits of this process's own job, if that is one which its children leave.
void pass_on_job_limits(HANDLE job);

}  // namespace secheap
