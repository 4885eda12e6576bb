#include "config/children.h"

#include "base/text.h"

namespace secheap {
namespace {

bool is_separator(char character, bool windows_rules) {
  return character == '/' || (windows_rules && character == '\\');
}

std::string_view file_name(std::string_view path, bool windows_rules) {
  size_t start = path.size();
  while (start > 0 && !is_separator(path[start - 1], windows_rules)) --start;
  return slice(path, start, path.size());
}

bool same_character(char a, char b, bool windows_rules) {
  if (!windows_rules) return a == b;
  return equal_ignoring_case({&a, 1}, {&b, 1}) || (is_separator(a, true) && is_separator(b, true));
}

bool matches(std::string_view pattern, std::string_view text, bool windows_rules) {
  size_t p = 0;
  size_t t = 0;
  size_t after_star = 0;  // Zero until a star is met.
  size_t swallowed = 0;
  while (t < text.size()) {
    if (p < pattern.size() && pattern[p] == '*') {
      after_star = ++p;
      swallowed = t;
    } else if (p < pattern.size() && pattern[p] == '?') {
      ++p;
      for (++t; t < text.size() && (text[t] & 0xC0) == 0x80;) ++t;
    } else if (p < pattern.size() && same_character(pattern[p], text[t], windows_rules)) {
      ++p;
      ++t;
    } else if (after_star != 0) {
      p = after_star;
      t = ++swallowed;
    } else {
      return false;
    }
  }
  while (p < pattern.size() && pattern[p] == '*') ++p;
  return p == pattern.size();
}

bool is_excluded(std::string_view list, std::string_view image, bool windows_rules) {
  for (size_t from = 0, to = 0; from < list.size(); from = ++to) {
    while (to < list.size() && list[to] != ';' && list[to] != ',') ++to;
    std::string_view pattern = slice(list, from, to);
    while (!pattern.empty() && pattern.front() == ' ') pattern.remove_prefix(1);
    while (!pattern.empty() && pattern.back() == ' ') pattern.remove_suffix(1);
    const bool bare = file_name(pattern, windows_rules).size() == pattern.size();
    const std::string_view subject = bare ? file_name(image, windows_rules) : image;
    if (!pattern.empty() && matches(pattern, subject, windows_rules)) return true;
  }
  return false;
}

}  // namespace

bool matches_pattern(std::string_view pattern, std::string_view text, bool windows_rules) {
  return matches(pattern, text, windows_rules);
}

bool protects_child(const Options& options, std::string_view image, bool same_image, bool windows_rules) {
  if (options.children == Children::kNone) return false;
  if (options.children == Children::kSameImage && !same_image) return false;
  return !is_excluded(options.exclude, image, windows_rules);
}

}  // namespace secheap
