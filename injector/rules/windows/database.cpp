#include "rules/windows/database.h"

#include "base/text.h"
#include "windows/win32.h"

namespace secheap::rules {

constexpr DWORD kFormat = 1;

std::wstring id_of(const fs::path& program) {
  Hash hash;
  hash.add(to_utf8(in_upper_case(program)));
  Text<32> id;
  return to_wide((id << "SecHeap-" << Hex{hash.value(), 16}).view());
}

Key to_entry(const Rule& rule) {
  return {.values = {{L"Format", Value::of(kFormat)},
                     {L"Path", Value::of(rule.path.native())},
                     {L"Options", Value::of(to_wide(rule.options))}}};
}

Rule from_entry(const Key& entry) {
  if (entry.number(L"Format") > kFormat) {
    throw std::runtime_error("a newer SecHeap wrote the rule for '" + to_utf8(entry.text(L"Path")) + "'");
  }
  return {entry.text(L"Path"), to_utf8(entry.text(L"Options"))};
}

std::optional<Rule> find_rule(const fs::path& program) {
  const Key entry = read_key(kDatabasePath + (LR"(\Rules\)" + id_of(program)));
  if (entry.empty()) return std::nullopt;
  return from_entry(entry);
}

}  // namespace secheap::rules
