#include "windows/command_line.h"

namespace secheap {
namespace {

constexpr std::wstring_view kBlanks = L" \t";

std::wstring read_word(std::wstring_view line, size_t& at, bool has_escapes) {
  std::wstring word;
  bool quoted = false;
  size_t backslashes = 0;
  for (; at < line.size() && (quoted || kBlanks.find(line[at]) == std::wstring_view::npos); ++at) {
    if (line[at] != L'"') {
      word += line[at];
      backslashes = has_escapes && line[at] == L'\\' ? backslashes + 1 : 0;
      continue;
    }
    word.resize(word.size() - (backslashes + 1) / 2);
    if (backslashes % 2 == 1) {
      word += L'"';
    } else if (has_escapes && quoted && line.substr(at).starts_with(L"\"\"")) {
      word += line[++at];
    } else {
      quoted = !quoted;
    }
    backslashes = 0;
  }
  return word;
}

}  // namespace

std::vector<Word> split_command_line(std::wstring_view line) {
  std::vector<Word> words;
  for (size_t at = 0; at < line.size(); at = line.find_first_not_of(kBlanks, at)) {
    const size_t offset = at;
    words.push_back({read_word(line, at, !words.empty()), offset});
  }
  return words;
}

std::wstring quote_argument(std::wstring_view text) {
  if (!text.empty() && text.find_first_of(L" \t\n\v\"") == std::wstring_view::npos) return std::wstring(text);
  std::wstring quoted = L"\"";
  size_t backslashes = 0;
  for (const wchar_t character : text) {
    if (character == L'"') quoted.append(backslashes + 1, L'\\');
    quoted += character;
    backslashes = character == L'\\' ? backslashes + 1 : 0;
  }
  return quoted.append(backslashes, L'\\') + L'"';
}

}  // namespace secheap
