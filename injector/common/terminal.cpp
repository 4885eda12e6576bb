#include "common/terminal.h"

#include <algorithm>
#include <bit>
#include <stdexcept>
#include <utility>

#include "base/bits.h"
#include "base/text.h"
#include "common/platform.h"

namespace secheap {
namespace {

bool steers_terminal(uint32_t code) {
  return (code >= 0x80 && code <= 0x9F) || code == 0x061C || code == 0x200E || code == 0x200F ||
         (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

// A wider cell shifts its own row, and pads no other.
constexpr size_t kWidestColumn = 80;

// Calls visit(column, cell, width).
template <class Visit>
void for_each_cell(std::string_view row, Visit visit) {
  for (size_t column = 0, from = 0; from <= row.size(); ++column) {
    const std::string_view cell = row.substr(from, row.find('\t', from) - from);
    visit(column, cell, cell.size() - static_cast<size_t>(std::ranges::count_if(cell, is_continuation_byte)));
    from += cell.size() + 1;
  }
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
    const auto [code, length, is_valid] = decode_utf8(text);
    Text<8> shown;
    if (!is_valid || code < ' ' || code == 0x7F) {
      shown << "\\x" << Hex{static_cast<unsigned char>(text[0]), 2};
    } else if (steers_terminal(code)) {
      shown << "\\u" << Hex{code, 4};
    } else {
      shown << text.substr(0, length);
    }
    result += shown.view();
    text.remove_prefix(length);
  }
  return result;
}

void LinePrinter::add(std::string_view line) {
  waiting_.append(line) += '\n';
  if (waiting_.size() >= 16 * kKiB) finish();
}

void LinePrinter::finish() { print(std::exchange(waiting_, {})); }

void Columns::measure(std::string_view row) {
  for_each_cell(row, [this](size_t column, std::string_view /*cell*/, size_t width) {
    if (column == widths_.size()) widths_.push_back(0);
    if (width <= kWidestColumn) widths_[column] = std::max(widths_[column], width);
  });
}

std::string Columns::align(std::string_view row) const {
  std::string line;
  size_t padding = 0;
  for_each_cell(row, [&](size_t column, std::string_view cell, size_t width) {
    line.append(padding, ' ').append(cell);
    padding = std::max(widths_[column], width) - width + 2;
  });
  return line;
}

std::string format_table(const Table& table) {
  Columns columns;
  for (const auto& row : table) columns.measure(join_cells(row));
  std::string text;
  for (const auto& row : table) text += columns.align(join_cells(row)) + '\n';
  return text;
}

}  // namespace secheap
