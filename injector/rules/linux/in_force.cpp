#include "rules/linux/in_force.h"

#include <unistd.h>

#include "os/linux/policy_files.h"

namespace secheap::rules {

RulesInForce::RulesInForce() {
  std::error_code error;
  if (std::filesystem::symlink_status(os::kRuleFile, error).type() == std::filesystem::file_type::not_found)
    return;
  size_t size = 0;
  const os::File file = os::open_rule_file(size);
  is_trusted_ = file.is_open();
  if (!is_trusted_) {
    flaw_ = "it must be an ordinary file that all can read, and that only root can change, like its folder";
    return;
  }
  text_.resize(size <= kMaxRuleFileBytes ? size : 0);
  if (read(static_cast<int>(file.descriptor()), text_.data(), text_.size()) < 0) text_.clear();
  if (is_utf16(text_)) {
    std::string room(3 * text_.size(), '\0');
    TextWriter ascii(room.data(), room.size());
    write_utf16_as_ascii(ascii, text_);
    text_ = ascii.view();
  }
  if (match_rule(text_, {}).verdict == RuleVerdict::kBroken) flaw_ = "it is not a whole rule file";
}

RuleVerdict RulesInForce::verdict_on(const std::filesystem::path& program, bool is_init) const {
  if (text_.empty() && flaw_.empty()) return RuleVerdict::kNoRule;
  const RuleMatch match = match_rule(text_, program.native());
  return match.verdict == RuleVerdict::kProtected && match.has_star && is_init ? RuleVerdict::kSpared
                                                                               : match.verdict;
}

}  // namespace secheap::rules
