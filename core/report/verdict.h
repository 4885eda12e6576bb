// Names a finding, and decides whether the process stops, or carries on as tolerated, audited or rehearsed.
#pragma once

#include "config/active.h"
#include "report/finding.h"

namespace secheap {

struct Verdict {
  uint64_t signature;
  bool is_listed;  // In the option `tolerate`.
  bool is_containable;
  bool is_fatal = false;

  [[nodiscard]] bool is_tolerated() const { return is_listed && is_containable; }
  [[nodiscard]] bool stops() const {
    return is_fatal || (!is_tolerated() && !violation_policy().never_stops);
  }
  // What becomes of the process, as the end of a sentence.
  [[nodiscard]] std::string_view outcome() const;
};

// Quick for a finding like a recent one. Takes no lock.
Verdict judge(const Finding& finding);

// For a live block's overflow that is noticed late: whether `tolerate` may hold the signature that it will
// have at the block's own free.
bool may_be_tolerated_later(const Violation& violation);

// Whether the event is to give the signature of the block's own stack, which gets such blocks their
// mitigation.
bool wants_late_signature(const Violation& violation);

}  // namespace secheap
