#include "events/columns.h"

#include <algorithm>

#include "common/terminal.h"

namespace secheap {
namespace {

// A wider cell shifts its own row, and pads no other.
constexpr size_t kWidestColumn = 80;

// Calls visit(column, cell, width).
template <class Visit>
void for_each_cell(std::string_view row, Visit visit) {
  for (size_t column = 0, from = 0; from <= row.size(); ++column) {
    const std::string_view cell = row.substr(from, row.find('\t', from) - from);
    visit(column, cell,
          static_cast<size_t>(std::ranges::count_if(cell, [](char byte) { return (byte & 0xC0) != 0x80; })));
    from += cell.size() + 1;
  }
}

}  // namespace

std::string join_cells(std::initializer_list<std::string_view> cells) {
  std::string row;
  for (const std::string_view cell : cells) row.append(printable(cell)) += '\t';
  row.erase(row.find_last_not_of('\t') + 1);
  return row;
}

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

}  // namespace secheap
