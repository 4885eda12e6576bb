// A violation together with the stack on which it was noticed, and what both sinks say of it.
#pragma once

#include <span>
#include <string_view>

#include "config/options.h"
#include "os/identity.h"
#include "report/violation.h"

namespace secheap {

// Enough to see past the C runtime and a wrapper or two, and few enough that recursion makes no new bugs.
inline constexpr size_t kSignatureFrames = 6;

std::string_view name_of(Kind kind);
std::string_view name_of(Noticed noticed);

class Finding {
 public:
  // Captures the caller's stack.
  explicit Finding(const Violation& violation);
  Finding(const Violation& violation, std::span<const uintptr_t> frames);

  [[nodiscard]] const Violation& violation() const { return violation_; }
  [[nodiscard]] std::span<const uintptr_t> frames() const { return {frames_, frame_count_}; }
  [[nodiscard]] bool has_block() const { return violation_.block != nullptr; }
  [[nodiscard]] int64_t offset() const;

  // Equal for two findings of one bug, wherever the same builds run.
  [[nodiscard]] uint64_t signature(os::Location& scratch) const;
  // What it would be, had the bug been noticed late: with the block's stacks, and without any.
  [[nodiscard]] uint64_t late_signature(os::Location& scratch) const;
  [[nodiscard]] uint64_t frameless_signature(os::Location& scratch) const;

  // Finds the first module outside the runtimes on the stack that tells most. False if there is none.
  bool locate_culprit(os::Location& location) const;
  // The same, unless an entry for that module would not give the block the mitigation that it lacks.
  bool locate_module_for_entry(os::Location& location) const;

  // Cheap, and holds within this process. Findings that share it agree in all of the above.
  [[nodiscard]] uint64_t fingerprint() const;

 private:
  [[nodiscard]] uint64_t sign(std::span<const uintptr_t> frames, os::Location& scratch) const;

  const Violation& violation_;
  uintptr_t frames_[kMaxStackDepth] = {};
  size_t frame_count_ = 0;
};

}  // namespace secheap
