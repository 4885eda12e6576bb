#include "report/escape.h"

#include <cstdint>

namespace secheap {
namespace {

struct Character {
  uint32_t code;  // The first byte, if it is not valid.
  size_t length;
  bool valid;

  [[nodiscard]] bool is_control() const { return code < 0x20 || (code >= 0x7F && code < 0xA0); }
};

Character first_of(std::string_view text) {
  static constexpr uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, true};

  const Character invalid = {lead, 1, false};
  const size_t length = size_t{2} + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (lead < 0xC0 || lead > 0xF7 || length > text.size()) return invalid;
  uint32_t code = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((text[i] & 0xC0) != 0x80) return invalid;
    code = code << 6 | (text[i] & 0x3FU);
  }
  if (code < kLeast[length] || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) return invalid;
  return {code, length, true};
}

}  // namespace

void write_printable(TextWriter& out, std::string_view text) {
  while (!text.empty()) {
    const Character character = first_of(text);
    if (!character.valid || character.is_control()) {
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
    const Character character = first_of(text);
    if (!character.valid) {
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
