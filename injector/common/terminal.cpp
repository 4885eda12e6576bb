#include "common/terminal.h"

#include <algorithm>
#include <bit>
#include <stdexcept>

#include "base/text.h"
#include "common/platform.h"

namespace secheap {
namespace {

struct Character {
  char32_t code = 0;
  size_t length = 0;  // Zero if the bytes are not UTF-8.
};

bool is_continuation(char byte) { return (byte & 0xC0) == 0x80; }

Character first_character(std::string_view text) {
  static constexpr char32_t kLowest[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length == 1 || length > 4 || length > text.size()) return {};
  char32_t code = lead & (0x7FU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if (!is_continuation(byte)) return {};
    code = code << 6 | (byte & 0x3FU);
  }
  if (code < kLowest[length] || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) return {};
  return {code, length};
}

bool steers_terminal(char32_t code) {
  return (code >= 0x80 && code <= 0x9F) || code == 0x061C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

size_t width_of(std::string_view text) {
  return text.size() - static_cast<size_t>(std::ranges::count_if(text, is_continuation));
}

}  // namespace

void print(std::string_view text) {
  if (!write_stream(Stream::kOutput, text)) throw std::runtime_error("cannot write to standard output");
}

void complain(std::string_view message) {
  write_stream(Stream::kError, "secheap: " + printable(message) + '\n');
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const auto [code, length] = first_character(text);
    Text<8> shown;
    if (length == 0 || code < ' ' || code == 0x7F) {
      shown << "\\x" << Hex{static_cast<unsigned char>(text[0]), 2};
    } else if (steers_terminal(code)) {
      shown << "\\u" << Hex{code, 4};
    } else {
      shown << text.substr(0, length);
    }
    result += shown.view();
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

std::string format_table(const Table& table) {
  std::vector<size_t> widths;
  for (const auto& row : table) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(printable(row[i])));
  }
  std::string result;
  for (const auto& row : table) {
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string cell = printable(row[i]);
      result += cell;
      if (i + 1 < row.size()) result.append(widths[i] - width_of(cell) + 2, ' ');
    }
    result += '\n';
  }
  return result;
}

}  // namespace secheap
