// The option `tolerate`: entries separated by ; or , of which each is a SIGNATURE or KIND@MODULE.
#pragma once

#include <cstdint>
#include <string_view>

namespace secheap {

// In the order of Kind, in report/violation.h.
inline constexpr std::string_view kKindNames[] = {"double-free",   "invalid-free", "overflow",
                                                  "underflow",     "over-read",    "use-after-free",
                                                  "size-mismatch", "wrong-heap"};

struct TolerateEntry {
  std::string_view text;
  std::string_view flaw;  // Empty if it is well formed.
  uint64_t signature = 0;
  std::string_view kind;  // Empty for a signature.
  std::string_view module;

  [[nodiscard]] bool is_signature() const { return kind.empty(); }
  [[nodiscard]] bool covers_kind(std::string_view name) const;
};

class TolerateList {
 public:
  explicit TolerateList(std::string_view text) : rest_(text) {}

  // False after the last.
  bool next(TolerateEntry& entry);

 private:
  std::string_view rest_;
};

template <class Test>
bool any_entry(const char* list, Test test) {
  TolerateEntry entry;
  for (TolerateList entries(list); entries.next(entry);) {
    if (test(entry)) return true;
  }
  return false;
}

bool lists_signature(const char* list, uint64_t signature);
// For `windows_rules`, see matches_pattern().
bool lists_module(const char* list, std::string_view kind, std::string_view module, bool windows_rules);

}  // namespace secheap
