// A violation together with the stack on which it was noticed, and what both sinks say of it.
#pragma once

#include <span>
#include <string_view>

#include "config/options.h"
#include "os/identity.h"
#include "report/violation.h"

namespace secheap {

std::string_view name_of(Kind kind);
std::string_view name_of(Noticed noticed);

// Frames are return addresses. This finds the call before one, which is what a symboliser should be given.
bool locate_frame(uintptr_t frame, os::Location& location);

class Finding {
 public:
  // Captures the caller's stack.
  explicit Finding(const Violation& violation);

  [[nodiscard]] const Violation& violation() const { return violation_; }
  [[nodiscard]] std::span<const uintptr_t> frames() const { return {frames_, frame_count_}; }
  [[nodiscard]] bool has_block() const { return violation_.block != nullptr; }
  [[nodiscard]] int64_t offset() const;

  // Both are equal for two findings of one bug. The key is cheap and holds within this process. The signature
  // holds wherever the same builds run.
  [[nodiscard]] uint64_t key() const;
  [[nodiscard]] uint64_t signature(os::Location& scratch) const;

 private:
  template <class AddFrame>
  uint64_t identify(AddFrame add_frame) const;

  const Violation& violation_;
  uintptr_t frames_[kMaxStackDepth] = {};
  size_t frame_count_ = 0;
};

}  // namespace secheap
