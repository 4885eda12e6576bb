#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace secheap {

// Writes to standard output as it is, and throws if that fails. Others' text goes through printable() first.
void print(std::string_view text);
// One line on standard error: "secheap: " and the message, made printable.
void complain(std::string_view message);

// Spells out what would steer a terminal or hide text: control characters and bytes that are not UTF-8 as
// \x1b, line separators and marks of direction as \u202e.
std::string printable(std::string_view text);

// Gathers lines for standard output. finish() prints the last of them.
class LinePrinter {
 public:
  void add(std::string_view line);
  void finish();

 private:
  std::string waiting_;
};

// A row of a table as one text, with tabs between its printable cells. A long table is kept in this form.
template <class Cells = std::initializer_list<std::string_view>>
std::string join_cells(const Cells& cells) {
  std::string row;
  for (const std::string_view cell : cells) row.append(printable(cell)) += '\t';
  row.erase(row.find_last_not_of('\t') + 1);
  return row;
}

// Every row is measured before the first is aligned.
class Columns {
 public:
  void measure(std::string_view row);
  [[nodiscard]] std::string align(std::string_view row) const;

 private:
  std::vector<size_t> widths_;
};

// Rows of cells, the heading first.
using Table = std::vector<std::vector<std::string>>;
// Aligns the columns, and makes each cell printable.
std::string format_table(const Table& table);

}  // namespace secheap
