// The rules as a starting program would find them.
#pragma once

#include <filesystem>
#include <string>

#include "config/rule_match.h"

namespace secheap::rules {

class RulesInForce {
 public:
  RulesInForce();

  [[nodiscard]] RuleVerdict verdict_on(const std::filesystem::path& program, bool is_init = false) const;
  // Why the library takes no rule from the file. Empty if it does, or if there is none.
  [[nodiscard]] const std::string& flaw() const { return flaw_; }
  [[nodiscard]] bool is_trusted() const { return is_trusted_; }

 private:
  std::string text_;
  std::string flaw_;
  bool is_trusted_ = true;
};

}  // namespace secheap::rules
