#include "config/json_reader.h"

#include <charconv>
#include <cstdint>

#include "base/bits.h"

namespace secheap {
namespace {

constexpr std::string_view kEscapes = "\"\\/bfnrt";
constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
constexpr size_t kUnitLength = 6;  // \uXXXX

// `at` is an escape's backslash.
bool read_unit(const char* at, const char* end, uint32_t& unit) {
  return static_cast<size_t>(end - at) >= kUnitLength && at[0] == '\\' && at[1] == 'u' &&
         std::from_chars(at + 2, at + kUnitLength, unit, 16).ptr == at + kUnitLength;
}

void write_utf8(TextWriter& out, uint32_t code) {
  constexpr uint32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (code >= 0x80 ? 1 : 0) + (code >= 0x800 ? 1 : 0) + (code >= 0x10000 ? 1 : 0);
  out << static_cast<char>(kLeads[more] | code >> (6 * more));
  while (more-- > 0) out << static_cast<char>(0x80 | (code >> (6 * more) & 0x3F));
}

// Eight bytes at a time: the first quote, backslash or control character, or `end`.
const char* skip_plain_text(const char* at, const char* end) {
  constexpr uint64_t kOnes = 0x0101'0101'0101'0101;
  const auto below = [](uint64_t word, uint64_t limit) {
    return (word - kOnes * limit) & ~word & kOnes << 7;
  };
  for (; end - at >= 8; at += 8) {
    const uint64_t word = load_word(at);
    const uint64_t found = below(word ^ kOnes * '"', 1) | below(word ^ kOnes * '\\', 1) | below(word, ' ');
    if (found != 0) return at + std::countr_zero(found) / 8;
  }
  while (at != end && *at != '"' && *at != '\\' && static_cast<unsigned char>(*at) >= ' ') ++at;
  return at;
}

bool is_in_word(char character) {
  return (character >= '0' && character <= '9') || (character >= 'a' && character <= 'z') ||
         character == '-' || character == '+' || character == '.' || character == 'E';
}

bool is_json_word(std::string_view word) {
  if (word == "true" || word == "false" || word == "null") return true;
  return !word.empty() && word.find_first_not_of("0123456789+-.eE") == std::string_view::npos;
}

}  // namespace

void JsonReader::Scalar::write(TextWriter& out) const {
  const char* end = text.data() + text.size();
  for (const char* at = text.data(); at != end;) {
    if (uint32_t code = 0; read_unit(at, end, code)) {
      at += kUnitLength;
      if (uint32_t low = 0; code >> 10 == 0x36 && read_unit(at, end, low) && low >> 10 == 0x37) {
        at += kUnitLength;
        code = 0x10000 + ((code & 0x3FF) << 10 | (low & 0x3FF));
      }
      write_utf8(out, code);
    } else if (*at == '\\') {
      out << kEscaped[kEscapes.find(at[1])];
      at += 2;
    } else {
      out << *at++;
    }
  }
}

JsonReader::Scalar JsonReader::scalar() {
  Scalar found{.is_string = skip('"')};
  const char* at = at_;
  if (found.is_string) {
    for (; (at = skip_plain_text(at, end_)) != end_ && *at == '\\'; at += 2) {
      found.has_escapes = true;
      uint32_t unit = 0;
      if (at + 1 == end_ || (kEscapes.find(at[1]) == std::string_view::npos && !read_unit(at, end_, unit)))
        break;
    }
  } else {
    while (at != end_ && is_in_word(*at)) ++at;
  }
  found.text = {at_, static_cast<size_t>(at - at_)};
  const bool is_whole = found.is_string ? at != end_ && *at == '"' : is_json_word(found.text);
  at_ = found.is_string && is_whole ? at + 1 : at;
  require(is_whole);
  return is_whole ? found : Scalar{};
}

void JsonReader::skip_value(int levels_left) {
  require(levels_left >= 0);
  if (peek() == '{') {
    members([&](const Scalar& /*name*/) { skip_value(levels_left - 1); });
  } else if (peek() == '[') {
    elements([&] { skip_value(levels_left - 1); });
  } else {
    scalar();
  }
}

}  // namespace secheap
