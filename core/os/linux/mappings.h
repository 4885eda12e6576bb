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

class Mappings {
 public:
  // `buffer` has kBufferSize bytes.
  static constexpr size_t kBufferSize = 8 * kKiB;
  explicit Mappings(char* buffer);

  // In rising order. False after the last, or after a failure.
  bool next(Mapping& mapping);
  // Zero, or the error that has kept some from being read.
  [[nodiscard]] long error() const { return error_; }

 private:
  bool next_line(std::string_view& line);

  File file_;
  char* buffer_;
  std::string_view unread_;
  long error_ = 0;
};

}  // namespace secheap::os
