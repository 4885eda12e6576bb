// The process's mappings, from /proc.
#pragma once

#include <string_view>

#include "base/bits.h"
#include "os/linux/file.h"

namespace secheap::os {

struct Mapping {
  const char* start;
  const char* end;
  bool is_readable;
  bool is_writable;
  bool is_private;
  std::string_view name;  // Its beginning. Empty for most anonymous memory.
};

// /proc marks the name of a file that has been removed or replaced.
constexpr std::string_view without_deletion_mark(std::string_view name) {
  constexpr std::string_view kMark = " (deleted)";
  if (name.ends_with(kMark)) name.remove_suffix(kMark.size());
  return name;
}

class Mappings {
 public:
  // `buffer` has kBufferSize bytes.
  static constexpr size_t kBufferSize = 8 * kKiB;
  // With kWholeNames the kernel is asked for a few lines at a time, which suits a search near the start.
  enum class Reading : uint8_t { kAll, kWholeNames };
  explicit Mappings(char* buffer, Reading reading = Reading::kAll);

  // In rising order. False after the last, or after a failure.
  bool next(Mapping& mapping);
  // Zero, or the error that has kept some from being read.
  [[nodiscard]] long error() const { return error_; }

 private:
  bool next_line(std::string_view& line);

  File file_;
  char* buffer_;
  Reading reading_;
  std::string_view unread_;
  long error_ = 0;
};

}  // namespace secheap::os
