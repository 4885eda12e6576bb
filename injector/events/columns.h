// A table that is too long to be kept as cells. Each row is one text, with tabs between its printable cells.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace secheap {

std::string join_cells(std::initializer_list<std::string_view> cells);

// Every row is measured before the first is aligned.
class Columns {
 public:
  void measure(std::string_view row);
  [[nodiscard]] std::string align(std::string_view row) const;

 private:
  std::vector<size_t> widths_;
};

}  // namespace secheap
