#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <string_view>
#include <utility>

#include "os/linux/syscall.h"

namespace secheap::os {

// The 36 of glibc 2.36, and 0 for another C library. It tells which calls the loader opens and describes a
// file with, and every inherited filter allows those.
inline constinit unsigned glibc_release = 36;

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
  [[nodiscard]] bool describe(struct stat& status) const {
    if (!is_open()) return false;
    if (glibc_release < 33 || glibc_release >= 39) return system_call(SYS_fstat, descriptor_, &status) == 0;
    return system_call(SYS_newfstatat, descriptor_, "", &status, AT_EMPTY_PATH) == 0;
  }

  // What one read gives. Empty after a failure.
  template <size_t kSize>
  std::string_view read(char (&buffer)[kSize]) const {
    const long length = system_call(SYS_read, descriptor_, buffer, kSize);
    return {buffer, length > 0 ? static_cast<size_t>(length) : 0};
  }

 private:
  static long open(long folder, const char* path, int flags) {
    flags |= O_CLOEXEC | O_NOCTTY;
    const int mode = (flags & O_CREAT) != 0 ? 0600 : 0;
    return folder == AT_FDCWD && glibc_release < 26 ? system_call(SYS_open, path, flags, mode)
                                                    : system_call(SYS_openat, folder, path, flags, mode);
  }

  long descriptor_;
};

// /proc marks the path of a program that has been removed or replaced.
constexpr std::string_view without_deletion_mark(std::string_view path) {
  constexpr std::string_view kMark = " (deleted)";
  if (path.ends_with(kMark)) path.remove_suffix(kMark.size());
  return path;
}

}  // namespace secheap::os
