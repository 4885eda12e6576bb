// Writing, cutting and comparing UTF-8 text, without a heap.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace secheap {

struct Hex {
  uint64_t value;
  int min_digits = 1;
};

// Text in a fixed buffer. What does not fit is dropped, and the text always ends in a NUL.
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
  TextWriter& decimal(uint64_t number, int min_digits = 1);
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

// The place of the first character that is among `wanted`, or else the size of the text.
size_t first_of(std::string_view text, std::string_view wanted);

constexpr bool is_space(char character) {
  return character == ' ' || (character >= '\t' && character <= '\r');
}
std::string_view trimmed(std::string_view text);

// Takes the next item, trimmed, off a list that is separated by ; or , and is empty only after the last.
std::string_view next_item(std::string_view& list);

// Windows' rules take either slash, and ignore the case of ASCII letters.
std::string_view base_name(std::string_view path, bool windows_rules);
// Whether a pattern with * and ? covers all of a text. With `stars_only`, a ? stands for itself.
bool matches_pattern(std::string_view pattern, std::string_view text, bool windows_rules,
                     bool stars_only = false);

// A file's encoding, by its byte order mark.
constexpr bool is_utf16(std::string_view file) {
  return file.starts_with("\xFF\xFE") || file.starts_with("\xFE\xFF");
}
constexpr std::string_view without_utf8_bom(std::string_view file) {
  return file.starts_with("\xEF\xBB\xBF") ? slice(file, 3, file.size()) : file;
}

struct CodePoint {
  uint32_t code;  // The first byte, if the sequence is not valid.
  size_t length;
  bool is_valid;

  [[nodiscard]] bool is_control() const { return code < 0x20 || (code >= 0x7F && code < 0xA0); }
};

constexpr bool is_continuation_byte(char byte) { return (byte & 0xC0) == 0x80; }
// The first character of a text that is not empty.
CodePoint decode_utf8(std::string_view text);

// Makes other people's text safe for a terminal: control characters, and bytes that are not UTF-8, become
// \xNN.
void write_printable(TextWriter& out, std::string_view text);
// With its quotes. Bytes that are not UTF-8 become U+FFFD.
void write_json_string(TextWriter& out, std::string_view text);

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
