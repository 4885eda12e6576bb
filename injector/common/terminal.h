#pragma once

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

// Rows of cells, the heading first.
using Table = std::vector<std::vector<std::string>>;
// Aligns the columns, and makes each cell printable.
std::string format_table(const Table& table);

}  // namespace secheap
