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

// Whether an entry may be for a bug that only the stacks of its block can name.
bool needs_block_stacks(const char* list);

}  // namespace secheap
