#pragma once

#include <fcntl.h>

#include <utility>

#include "os/linux/syscall.h"

namespace secheap::os {

// Owns what open() or socket() returned.
class File {
 public:
  explicit File(long descriptor) : descriptor_(descriptor) {}
  File(const char* path, int flags) : File(open(AT_FDCWD, path, flags)) {}
  File(const File& folder, const char* name, int flags) : File(open(folder.descriptor_, name, flags)) {}
  File(File&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  File& operator=(File&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~File() {
    if (is_open()) system_call(SYS_close, descriptor_);
  }
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  [[nodiscard]] bool is_open() const { return descriptor_ >= 0; }
  [[nodiscard]] long descriptor() const { return descriptor_; }

 private:
  static long open(long folder, const char* path, int flags) {
    return system_call(SYS_openat, folder, path, flags | O_CLOEXEC | O_NOCTTY,
                       (flags & O_CREAT) != 0 ? 0600 : 0);
  }

  long descriptor_;
};

}  // namespace secheap::os
