#include "config/tolerate.h"

#include <algorithm>
#include <charconv>

#include "base/text.h"

namespace secheap {
namespace {

constexpr size_t kSignatureDigits = 16;

bool read_signature(std::string_view text, uint64_t& signature) {
  const char* end = text.data() + text.size();
  return text.size() == kSignatureDigits && std::from_chars(&text.front(), end, signature, 16).ptr == end;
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
  entry.kind = trimmed(slice(entry.text, 0, at));
  entry.module = trimmed(slice(entry.text, at + 1, entry.text.size()));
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
  entry = {};
  entry.text = next_item(rest_);
  if (!entry.text.empty()) entry.flaw = read_entry(entry);
  return !entry.text.empty();
}

bool lists_signature(const char* list, uint64_t signature) {
  return any_entry(
      list, [=](const TolerateEntry& entry) { return entry.is_signature() && entry.signature == signature; });
}

bool lists_module(const char* list, std::string_view kind, std::string_view module, bool windows_rules) {
  return any_entry(list, [=](const TolerateEntry& entry) {
    return entry.covers_kind(kind) && matches_pattern(entry.module, module, windows_rules);
  });
}

}  // namespace secheap
