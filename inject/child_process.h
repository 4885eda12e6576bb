// Decides about a new child of a protected process, and protects it.
#pragma once

#include <windows.h>

#include "config/options.h"
#include "inject/error.h"
#include "inject/files.h"

namespace secheap::inject {

// A call of the CreateProcess family, which can be made again with other flags.
class ProcessCreator {
 public:
  virtual bool create(DWORD flags, PROCESS_INFORMATION& child) = 0;
  // The child runs on without SecHeap. Its path is in UTF-8.
  virtual void refused(DWORD pid, std::string_view image, Error error) = 0;

 protected:
  ~ProcessCreator() = default;
};

// To its caller, create_child does just what `creator.create(flags, child)` does, the last error included.
bool create_child(ProcessCreator& creator, DWORD flags, PROCESS_INFORMATION& child, const Options& options,
                  const Path& own_file, std::string_view supervisors = {});

}  // namespace secheap::inject
