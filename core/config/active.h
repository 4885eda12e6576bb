// The options of this process, and what they make of a violation. Both are written once, at start-up, and are
// read-only from then on.
#pragma once

#include "config/options.h"
#include "os/pages.h"

namespace secheap {

// What `on_violation` and `tolerate` mean for the rest of the code. report/verdict.h judges each violation.
struct ViolationPolicy {
  // For a violation that is not tolerated.
  OnViolation action = OnViolation::kAbort;
  // No violation ends the process, so each block's damage is reported once and then left alone.
  bool never_stops = false;
  // The program may outlive a violation, which then has to be contained.
  bool may_carry_on = false;
  // A program that uses a freed block is to find there what it would without SecHeap.
  bool keeps_freed_contents = false;
  // A freed block that was misused serves again. Otherwise it is leaked.
  bool reuses_misused_blocks = false;
  // So many blocks are sampled that their addresses would run out, were misused ones leaked without limit.
  bool samples_densely = false;

  static ViolationPolicy of(const Options& options) {
    const bool stops = options.on_violation == OnViolation::kAbort;
    const bool audits = options.on_violation == OnViolation::kLog;
    return {.action = options.on_violation,
            .never_stops = !stops,
            .may_carry_on = !stops || options.tolerate[0] != '\0',
            .keeps_freed_contents = audits,
            .reuses_misused_blocks = audits,
            .samples_densely = options.on_violation == OnViolation::kRehearse || options.guard_all != 0};
  }
};

struct ActiveOptions : Options {
  ViolationPolicy policy;
};

inline constinit os::Sealed<ActiveOptions> sealed_options{};

// Before the options are sealed.
inline void set_active_options(const Options& options) {
  static_cast<Options&>(sealed_options.value) = options;
  sealed_options.value.policy = ViolationPolicy::of(options);
}

inline const Options& active_options() { return sealed_options.value; }
inline const ViolationPolicy& violation_policy() { return sealed_options.value.policy; }
// The frames to record where each block is allocated and freed.
inline uint32_t recorded_depth() {
  return active_options().stack_depth | active_options().implied_stack_depth;
}

}  // namespace secheap
