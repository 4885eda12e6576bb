// Other processes, through /proc.
#pragma once

#include <sys/types.h>

#include <fstream>
#include <optional>
#include <vector>

#include "common/platform.h"
#include "common/records.h"

namespace secheap {

std::vector<uint32_t> all_pids();
fs::path proc_folder(uint32_t pid);

// Nothing unless it runs as `maker`, or that is root. The kernel names a segment's maker by a pid, which may
// since have gone to a process of somebody else.
std::optional<LiveProcess> live_process(uint32_t pid, uid_t maker);

class ProcessMemory {
 public:
  explicit ProcessMemory(uint32_t pid);

  // Reading takes the right to trace the process.
  [[nodiscard]] bool is_readable() const { return memory_.is_open(); }
  bool read(uint64_t address, void* to, size_t size);
  // What the library's os::RecordLocator holds. Zero if there is none, or if it may not be read.
  uint64_t read_locator();

 private:
  uint32_t pid_;
  std::ifstream memory_;
};

}  // namespace secheap
