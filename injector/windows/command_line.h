// Windows passes a program one string. These follow the rules by which Microsoft's C runtime splits it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace secheap {

struct Word {
  std::wstring text;
  size_t offset;  // Where it starts in the command line, so that the rest can be passed on untouched.
};

// The first word is the program's name, in which a backslash never escapes a quote.
std::vector<Word> split_command_line(std::wstring_view line);

// Gives the form of `text` that splits back into that one word.
std::wstring quote_argument(std::wstring_view text);

}  // namespace secheap
