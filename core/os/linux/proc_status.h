// A field of a `status` file in /proc, which may be of any length.
#pragma once

#include <charconv>
#include <cstdint>
#include <string_view>

#include "os/linux/file.h"

namespace secheap::os {

enum class Field : uint8_t { kRead, kMissing, kUnreadable };

// `label` begins with a line feed. The value is hexadecimal.
inline Field read_status_field(const File& status, std::string_view label, uint64_t& value) {
  char text[512];
  size_t matched = 0;
  long length = 0;
  value = 0;
  while ((length = system_call(SYS_read, status.descriptor(), text, sizeof text)) > 0) {
    for (const char& character : std::string_view(text, static_cast<size_t>(length))) {
      if (matched < label.size()) {
        matched = character == label[matched] ? matched + 1 : static_cast<size_t>(character == '\n');
      } else if (unsigned digit = 0;
                 std::from_chars(&character, &character + 1, digit, 16).ec == std::errc()) {
        value = value << 4 | digit;
      } else {
        return Field::kRead;
      }
    }
  }
  return length == 0 ? Field::kMissing : Field::kUnreadable;
}

}  // namespace secheap::os
