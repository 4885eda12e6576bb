// Names a finding, and holds it against the option `tolerate`.
#pragma once

#include "report/finding.h"

namespace secheap {

struct Verdict {
  uint64_t signature;
  bool is_listed;
  bool is_containable;

  [[nodiscard]] bool is_tolerated() const { return is_listed && is_containable; }
};

// Quick for a finding like a recent one. Takes no lock.
Verdict judge(const Finding& finding);

bool tolerates_signatures();

}  // namespace secheap
