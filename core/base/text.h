// Text in a fixed buffer. What does not fit is dropped, and the text always ends in a NUL.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace secheap {

struct Hex {
  uint64_t value;
  int min_digits = 1;
};

class TextWriter {
 public:
  // `capacity` counts the NUL, and is at least 1.
  TextWriter(char* buffer, size_t capacity) : buffer_(buffer), capacity_(capacity) { buffer_[0] = '\0'; }
  TextWriter(const TextWriter&) = delete;
  TextWriter& operator=(const TextWriter&) = delete;
  ~TextWriter() = default;

  TextWriter& operator<<(char character);
  TextWriter& operator<<(std::string_view text);
  TextWriter& operator<<(Hex number);  // Lower case, without "0x".
  TextWriter& decimal(uint64_t number);
  TextWriter& signed_decimal(int64_t number);

  void clear();
  [[nodiscard]] const char* c_str() const { return buffer_; }
  [[nodiscard]] std::string_view view() const { return {buffer_, size_}; }
  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] bool truncated() const { return truncated_; }

 private:
  char* buffer_;
  size_t capacity_;
  size_t size_ = 0;
  bool truncated_ = false;
};

template <size_t kCapacity>
class Text : public TextWriter {
 public:
  Text() : TextWriter(storage_, kCapacity) {}

 private:
  char storage_[kCapacity];
};

// Folds ASCII letters only.
bool equal_ignoring_case(std::string_view a, std::string_view b);

// Unlike substr, this needs nothing from the C++ runtime. `from` <= `to` <= size.
constexpr std::string_view slice(std::string_view text, size_t from, size_t to) {
  return {text.data() + from, to - from};
}

}  // namespace secheap
