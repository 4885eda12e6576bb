// The options of this process. They are written once, at start-up, and are read-only from then on.
#pragma once

#include "config/options.h"
#include "os/sealed.h"

namespace secheap {

inline constinit os::Sealed<Options> sealed_options{};

inline const Options& active_options() { return sealed_options.value; }
inline bool is_auditing() { return active_options().on_violation == OnViolation::kLog; }

}  // namespace secheap
