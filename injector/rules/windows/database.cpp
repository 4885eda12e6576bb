#include "rules/windows/database.h"

#include <iomanip>
#include <sstream>

#include "base/text.h"
#include "windows/win32.h"

namespace secheap::rules {
namespace {

constexpr DWORD kFormat = 1;
// A heading, then each rule's path and options, in quotes. The installer removes the key.
constexpr wchar_t kSavedPath[] = LR"(Software\SecHeap\Saved)";
constexpr wchar_t kSavedRules[] = L"Rules";
constexpr std::string_view kSavedHeading = "SecHeap's rules";

}  // namespace

std::wstring id_of(const std::filesystem::path& program) {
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

std::optional<Rule> find_rule(const std::filesystem::path& program) {
  const Key entry = read_key(kDatabasePath + (LR"(\Rules\)" + id_of(program)));
  if (entry.empty()) return std::nullopt;
  return from_entry(entry);
}

void save_copy(const std::vector<Rule>& rules) {
  std::ostringstream lines;
  lines << kSavedHeading << '\n';
  for (const Rule& rule : rules)
    lines << std::quoted(to_utf8(rule.path.native())) << std::quoted(rule.options);
  write_difference(kSavedPath, {}, {.values = {{kSavedRules, Value::of(to_wide(lines.str()))}}});
}

std::vector<Rule> saved_copy() {
  std::istringstream lines(to_utf8(read_key(kSavedPath).text(kSavedRules)));
  if (std::string heading; !std::getline(lines, heading) || heading != kSavedHeading)
    throw std::runtime_error("there is no copy of the rules; 'secheap auto save' makes one");
  std::vector<Rule> rules;
  for (std::string path, options; lines >> std::quoted(path) >> std::quoted(options);)
    rules.push_back({to_wide(path), options});
  return rules;
}

}  // namespace secheap::rules
