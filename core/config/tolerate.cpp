#include "config/tolerate.h"

#include <algorithm>

#include "base/text.h"

namespace secheap {
namespace {

constexpr size_t kSignatureDigits = 16;

bool is_blank(char character) { return character == ' ' || (character >= '\t' && character <= '\r'); }

std::string_view without_blanks(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

// The size of the text if it has none of them.
size_t first_of(std::string_view text, std::string_view wanted) {
  return static_cast<size_t>(std::ranges::find_first_of(text, wanted) - text.begin());
}

bool read_signature(std::string_view text, uint64_t& signature) {
  for (const char& character : text) {
    const char lower = character >= 'A' && character <= 'F' ? static_cast<char>(character | 0x20) : character;
    const size_t digit = first_of("0123456789abcdef", {&lower, 1});
    if (digit == 16) return false;
    signature = signature << 4 | digit;
  }
  return text.size() == kSignatureDigits;
}

bool is_only_wildcards(std::string_view pattern) {
  return std::ranges::all_of(pattern, [](char character) { return character == '*' || character == '?'; });
}

std::string_view read_entry(TolerateEntry& entry) {
  const size_t at = first_of(entry.text, "@");
  if (at == entry.text.size()) {
    if (read_signature(entry.text, entry.signature)) return {};
    return "is neither a signature of 16 hexadecimal digits nor KIND@MODULE";
  }
  entry.kind = without_blanks(slice(entry.text, 0, at));
  entry.module = without_blanks(slice(entry.text, at + 1, entry.text.size()));
  if (std::ranges::none_of(kKindNames, [&](std::string_view name) { return entry.covers_kind(name); }))
    return "names no kind of violation, such as overflow or use-after-free, before its @";
  if (entry.module.empty()) return "names no module after its @";
  if (first_of(entry.module, "@") != entry.module.size()) return "has more than one @";
  if (first_of(entry.module, "/\\") != entry.module.size()) return "has a folder, but MODULE is a file name";
  if (equal_ignoring_case(entry.kind, "*") && is_only_wildcards(entry.module))
    return "would tolerate every bug; on_violation=log is for that";
  return {};
}

}  // namespace

bool TolerateEntry::covers_kind(std::string_view name) const {
  return equal_ignoring_case(kind, "*") || equal_ignoring_case(kind, name);
}

bool TolerateList::next(TolerateEntry& entry) {
  while (!rest_.empty()) {
    const size_t end = first_of(rest_, ";,");
    entry = {};
    entry.text = without_blanks(slice(rest_, 0, end));
    rest_.remove_prefix(end == rest_.size() ? end : end + 1);
    if (entry.text.empty()) continue;
    entry.flaw = read_entry(entry);
    return true;
  }
  return false;
}

bool needs_block_stacks(const char* list) {
  TolerateEntry entry;
  for (TolerateList entries(list); entries.next(entry);) {
    const bool may_be_late = entry.covers_kind("overflow") || entry.covers_kind("use-after-free");
    if (entry.is_signature() || (may_be_late && !equal_ignoring_case(entry.module, "*"))) return true;
  }
  return false;
}

}  // namespace secheap
