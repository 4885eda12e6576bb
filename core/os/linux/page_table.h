// What the kernel tells of this process's pages, through /proc's pagemap. A process that has changed its user
// may not open that.
#pragma once

#include "base/range_visitor.h"
#include "os/linux/file.h"

namespace secheap::os {

class PageTable {
 public:
  enum class Pages : uint8_t {
    kCopied,   // Of a file: those that the process has written, and so has a copy of.
    kUsed,     // Of other memory: those that are in memory or swapped out.
    kChanged,  // Of those, the ones that are not known to be unwritten.
    kWritten,  // Of those, the ones that a userfaultfd watches. They count as unwritten from now on.
  };

  // Once, before the first is opened. False when memory has run out.
  [[nodiscard]] static bool prepare();

  // A table that tells nothing.
  constexpr PageTable() = default;
  static PageTable open() { return PageTable(File("/proc/thread-self/pagemap", O_RDONLY)); }
  [[nodiscard]] bool is_open() const { return file_.is_open(); }

  // Where the kernel does not tell, it gives more: at worst the whole range. All tables share one buffer.
  void for_each_run(const char* from, const char* to, Pages pages, RangeVisitor visit) const;

 private:
  explicit PageTable(File file) : file_(std::move(file)) {}

  // Each returns how far it got.
  const char* ask_for_runs(const char* from, const char* to, Pages pages, RangeVisitor visit) const;
  const char* read_entries(const char* from, const char* to, RangeVisitor visit) const;

  File file_{-1};
};

}  // namespace secheap::os
