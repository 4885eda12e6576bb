// Finds a process's private allocators from the outside, which costs that process nothing.
#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "common/records.h"
#include "os/placement.h"

namespace secheap {

// Makes the status partial if a module holds a private allocator, or if much memory bypasses SecHeap.
void look_for_private_allocator(ProcessStatus& status);

// Less memory than this is no sign of an allocator.
inline constexpr uint64_t kLeastBypass = uint64_t{16} << 20;

struct LoadedFile {
  std::string name;
  std::string identity;  // The same for one file in every process.
  std::filesystem::path path;
};

// linux/ and windows/ each provide these two. They find nothing in a process that this user may not look
// into.

// `path` opens a regular file, for as long as the visit lasts.
void for_each_loaded_file(uint32_t pid, const std::function<void(const LoadedFile&)>& visit);

// For each os::Area, the private data that is in use, without stacks, modules' data and the system's heap.
MemoryByArea private_data_of(const ProcessStatus& status);

}  // namespace secheap
