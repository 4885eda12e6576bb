#pragma once

#include <fcntl.h>

#include "os/linux/syscall.h"

namespace secheap::os {

// Owns what open() or socket() returned.
class File {
 public:
  explicit File(long descriptor) : descriptor_(descriptor) {}
  File(const char* path, int flags)
      : File(system_call(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC | O_NOCTTY, 0600)) {}
  ~File() {
    if (is_open()) system_call(SYS_close, descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] long descriptor() const { return descriptor_; }

 private:
  long descriptor_;
};

}  // namespace secheap::os
