#include "base/text.h"

#include <algorithm>

namespace secheap {
namespace {

void write_digits(TextWriter& out, uint64_t number, unsigned radix, int min_digits) {
  char digits[20];
  int count = 0;
  do {
    digits[count++] = "0123456789abcdef"[number % radix];
    number /= radix;
  } while (number != 0);
  for (int padding = count; padding < min_digits; ++padding) out << '0';
  while (count > 0) out << digits[--count];
}

char to_lower(char character) {
  return character >= 'A' && character <= 'Z' ? static_cast<char>(character - 'A' + 'a') : character;
}

bool is_separator(char character, bool windows_rules) {
  return character == '/' || (windows_rules && character == '\\');
}

bool same_character(char a, char b, bool windows_rules) {
  if (!windows_rules) return a == b;
  return to_lower(a) == to_lower(b) || (is_separator(a, true) && is_separator(b, true));
}

}  // namespace

TextWriter& TextWriter::operator<<(char character) {
  if (size_ + 1 == capacity_) {
    truncated_ = true;
  } else {
    buffer_[size_++] = character;
    buffer_[size_] = '\0';
  }
  return *this;
}

TextWriter& TextWriter::operator<<(std::string_view text) {
  for (const char character : text) *this << character;
  return *this;
}

TextWriter& TextWriter::operator<<(Hex number) {
  write_digits(*this, number.value, 16, number.min_digits);
  return *this;
}

TextWriter& TextWriter::decimal(uint64_t number, int min_digits) {
  write_digits(*this, number, 10, min_digits);
  return *this;
}

TextWriter& TextWriter::signed_decimal(int64_t number) {
  const auto bits = static_cast<uint64_t>(number);
  return number < 0 ? (*this << '-').decimal(0 - bits) : decimal(bits);
}

void TextWriter::clear() {
  size_ = 0;
  truncated_ = false;
  buffer_[0] = '\0';
}

bool equal_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, to_lower, to_lower);
}

size_t first_of(std::string_view text, std::string_view wanted) {
  return static_cast<size_t>(std::ranges::find_first_of(text, wanted) - text.begin());
}

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

std::string_view next_item(std::string_view& list) {
  while (!list.empty()) {
    const size_t end = first_of(list, ";,");
    const std::string_view item = trimmed(slice(list, 0, end));
    list.remove_prefix(end == list.size() ? end : end + 1);
    if (!item.empty()) return item;
  }
  return {};
}

std::string_view base_name(std::string_view path, bool windows_rules) {
  size_t start = path.size();
  while (start > 0 && !is_separator(path[start - 1], windows_rules)) --start;
  return slice(path, start, path.size());
}

bool matches_pattern(std::string_view pattern, std::string_view text, bool windows_rules, bool stars_only) {
  size_t p = 0;
  size_t t = 0;
  size_t after_star = 0;  // Zero until a star is met.
  size_t swallowed = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      swallowed = t;
    } else if (p < pattern.size() && pattern[p] == '?' && !stars_only) {
      ++p;
      for (++t; t < text.size() && is_continuation_byte(text[t]);) ++t;
    } else if (p < pattern.size() && same_character(pattern[p], text[t], windows_rules)) {
      ++p;
      ++t;
    } else if (after_star != 0) {
      p = after_star;
      t = ++swallowed;
    } else {
      return false;
    }
  }
  while (p < pattern.size() && pattern[p] == '*') ++p;
  return p == pattern.size();
}

CodePoint decode_utf8(std::string_view text) {
  static constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, true};

  const CodePoint invalid = {lead, 1, false};
  const size_t length = size_t{2} + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC0 || lead > 0xF7 || length > text.size()) return invalid;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if (!is_continuation_byte(text[i])) return invalid;
    code = code << 6 | (text[i] & 0x3FU);
  }
  if (code < kLeast[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return invalid;
  return {code, length, true};
}

void write_printable(TextWriter& out, std::string_view text) {
  while (!text.empty()) {
    const CodePoint character = decode_utf8(text);
    if (!character.is_valid || character.is_control()) {
      out << "\\x" << Hex{character.code, 2};
    } else {
      out << slice(text, 0, character.length);
    }
    text.remove_prefix(character.length);
  }
}

void write_json_string(TextWriter& out, std::string_view text) {
  out << '"';
  while (!text.empty()) {
    const CodePoint character = decode_utf8(text);
    if (!character.is_valid) {
      out << "\\ufffd";
    } else if (character.is_control() || character.code == 0x2028 || character.code == 0x2029) {
      out << "\\u" << Hex{character.code, 4};  // Some readers end a line at the last two.
    } else {
      if (character.code == '"' || character.code == '\\') out << '\\';
      out << slice(text, 0, character.length);
    }
    text.remove_prefix(character.length);
  }
  out << '"';
}

}  // namespace secheap
