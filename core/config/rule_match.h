// Linux's rule file, as each starting program reads it: once, without a heap, and for one path. The command
// has a reader of its own, which says what is wrong with a file.
#pragma once

#include <cstdint>
#include <string_view>

#include "base/bits.h"
#include "base/text.h"

namespace secheap {

inline constexpr size_t kMaxRuleFileBytes = kMiB;
inline constexpr int kMaxRuleFileDepth = 8;
// In the place of a profile, this word makes a rule an exclusion.
inline constexpr std::string_view kNoProfile = "off";

enum class RuleVerdict : uint8_t {
  kBroken,  // No rule counts, since the part that is missing may have held an exclusion.
  kNoRule,
  kExcluded,
  kSpared,  // Only a path with a star matches, and the machine cannot be repaired without this program.
  kProtected,
};

struct RuleMatch {
  RuleVerdict verdict = RuleVerdict::kNoRule;
  bool has_star = false;
  std::string_view rule = {};  // The rule's JSON object.
};

// `file` is UTF-8. The rule with the most characters other than stars wins, and of equals an exclusion.
RuleMatch match_rule(std::string_view file, std::string_view program);

// In the syntax of SECHEAP_OPTIONS. The settings are not checked.
void write_rule_options(TextWriter& out, const RuleMatch& match);

// The JSON of a UTF-16 file in ASCII, which takes up to three times the room.
void write_utf16_as_ascii(TextWriter& out, std::string_view file);

}  // namespace secheap
