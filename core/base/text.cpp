#include "base/text.h"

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

TextWriter& TextWriter::decimal(uint64_t number) {
  write_digits(*this, number, 10, 1);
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
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (to_lower(a[i]) != to_lower(b[i])) return false;
  }
  return true;
}

}  // namespace secheap
