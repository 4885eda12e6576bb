// The process's own files in /proc.
#pragma once

#include <cerrno>
#include <charconv>
#include <cstdint>
#include <string_view>

#include "base/text.h"
#include "os/linux/file.h"
#include "os/linux/sandbox.h"

namespace secheap::os {

// /proc/self shows no memory once the first thread has ended, but a broker knows no other name. SIGSYS must
// not be blocked.
inline File open_about_self(std::string_view name) {
  Text<48> path;
  File file((path << "/proc/thread-self/" << name).c_str(), O_RDONLY);
  if (file.descriptor() != -EPERM) return file;
  path.clear();
  return File(open_through_broker((path << "/proc/self/" << name).c_str()));
}

enum class Field : uint8_t { kRead, kMissing, kUnreadable };

// For a `status` file, which may be of any length. `label` begins with a line feed.
inline Field read_status_field(const File& status, std::string_view label, uint64_t& value,
                               unsigned base = 16) {
  char text[512];
  size_t matched = 0;
  long length = 0;
  value = 0;
  while ((length = system_call(SYS_read, status.descriptor(), text, sizeof text)) > 0) {
    for (const char& character : std::string_view(text, static_cast<size_t>(length))) {
      if (matched < label.size()) {
        matched = character == label[matched] ? matched + 1 : static_cast<size_t>(character == '\n');
      } else if (unsigned digit = 0;
                 std::from_chars(&character, &character + 1, digit, static_cast<int>(base)).ec ==
                 std::errc()) {
        value = value * base + digit;
      } else {
        return Field::kRead;
      }
    }
  }
  return length == 0 ? Field::kMissing : Field::kUnreadable;
}

}  // namespace secheap::os
