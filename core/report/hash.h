#pragma once

#include <cstdint>
#include <string_view>

namespace secheap {

// FNV-1a. It has no key, so that a signature is the same in every run.
class Hash {
 public:
  void add(std::string_view text) {
    for (const char character : text) add_byte(static_cast<uint8_t>(character));
  }

  void add(uint64_t number) {
    for (int shift = 0; shift < 64; shift += 8) add_byte(static_cast<uint8_t>(number >> shift));
  }

  [[nodiscard]] uint64_t value() const { return value_; }

 private:
  void add_byte(uint8_t byte) { value_ = (value_ ^ byte) * 0x100000001b3; }

  uint64_t value_ = 0xcbf29ce484222325;
};

}  // namespace secheap
