// The options of this process. They are written once, at start-up, and are read-only from then on.
#pragma once

#include "config/options.h"
#include "os/sealed.h"

namespace secheap {

inline constinit os::Sealed<Options> sealed_options{};

inline const Options& active_options() { return sealed_options.value; }
// The frames to record where each block is allocated and freed.
inline uint32_t recorded_depth() {
  return active_options().stack_depth | active_options().implied_stack_depth;
}

// No violation ends the process.
inline bool is_auditing() { return active_options().on_violation != OnViolation::kAbort; }
inline bool is_rehearsing() { return active_options().on_violation == OnViolation::kRehearse; }
// A program that uses a freed block is to find there what it would without SecHeap.
inline bool keeps_freed_contents() { return active_options().on_violation == OnViolation::kLog; }

}  // namespace secheap
