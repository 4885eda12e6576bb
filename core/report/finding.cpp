#include "report/finding.h"

#include "base/bits.h"
#include "base/text.h"
#include "config/tolerate.h"
#include "os/system.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr std::string_view kMoments[] = {"access", "copy", "free", "realloc", "reuse", "a neighbour's free",
                                         "exit"};

StackId either(StackId first, StackId second) { return first != 0 ? first : second; }

bool locate_past_runtimes(std::span<const uintptr_t> stack, os::Location& location) {
  for (const uintptr_t frame : stack) {
    if (!locate_frame(frame, location)) return false;  // Generated code is not its caller's.
    if (!is_runtime_module(location.name.view())) return true;
  }
  return false;
}

}  // namespace

std::string_view name_of(Kind kind) {
  return kind == Kind::kCrash ? "crash" : kKindNames[static_cast<size_t>(kind)];
}
std::string_view name_of(Noticed noticed) { return kMoments[static_cast<size_t>(noticed)]; }

Finding::Finding(const Violation& violation) : violation_(violation) {
  if (violation.instruction == 0) {
    frame_count_ = os::capture_stack(frames_, kMaxStackDepth);
    return;
  }
  // The frames of the fault's delivery come first, and are dropped if the walk got past them.
  const size_t end = 1 + os::capture_stack(frames_ + 1, kMaxStackDepth - 1);
  size_t callers = 1;
  for (size_t i = end - 1; i > 0; --i) {
    if (frames_[i] - violation.instruction <= 1) callers = i + 1;
  }
  frames_[frame_count_++] = violation.instruction + 1;  // As if it were a return address.
  while (callers < end) frames_[frame_count_++] = frames_[callers++];
}

Finding::Finding(const Violation& violation, std::span<const uintptr_t> frames) : violation_(violation) {
  for (const uintptr_t frame : frames) frames_[frame_count_++] = frame;
}

int64_t Finding::offset() const {
  return static_cast<intptr_t>(address_of(violation_.address) - address_of(violation_.block));
}

uint64_t Finding::sign(std::span<const uintptr_t> frames, os::Location& scratch) const {
  Hash hash;
  hash.add(name_of(violation_.kind));
  bool is_distinctive = false;
  for (const uintptr_t frame : frames.first(smaller(frames.size(), kSignatureFrames))) {
    if (!locate_frame(frame, scratch)) continue;
    hash.add(scratch.name.view());
    hash.add(scratch.offset);
    is_distinctive = is_distinctive || !is_runtime_module(scratch.name.view());
  }
  // Other programs would have the same frames.
  if (!is_distinctive && locate_frame(os::program_address() + 1, scratch)) {
    hash.add(scratch.build_id.size() != 0 ? scratch.name.view() : scratch.module.view());
    hash.add(scratch.build_id.view());
  }
  return hash.value();
}

uint64_t Finding::signature(os::Location& scratch) const {
  return violation_.is_late() ? late_signature(scratch) : sign(frames(), scratch);
}

uint64_t Finding::late_signature(os::Location& scratch) const {
  return sign(frames_of(either(violation_.stacks.allocated, violation_.stacks.freed)), scratch);
}

uint64_t Finding::frameless_signature(os::Location& scratch) const { return sign({}, scratch); }

bool Finding::locate_culprit(os::Location& location) const {
  // Whoever freed a block is the likeliest to have kept its address.
  const std::span<const uintptr_t> stack =
      violation_.is_late() ? frames_of(either(violation_.stacks.freed, violation_.stacks.allocated))
                           : frames();
  return locate_past_runtimes(stack, location);
}

bool Finding::locate_module_for_entry(os::Location& location) const {
  const Stacks& stacks = violation_.stacks;
  const bool is_found = locate_culprit(location);
  if (!violation_.lacks_mitigation || stacks.allocated == 0) return is_found;
  Text<256> culprit;
  if (is_found) culprit << location.name.view();
  const auto is_culprits = [&](StackId stack) {
    return locate_past_runtimes(frames_of(stack), location) && location.name.view() == culprit.view();
  };
  if (is_culprits(stacks.allocated) || is_culprits(stacks.freed)) return true;
  // Nothing sees a plain access to a delayed block, so an entry for the module that frees it is enough.
  return violation_.noticed == Noticed::kAtAccess && locate_past_runtimes(frames_of(stacks.freed), location);
}

uint64_t Finding::fingerprint() const {
  Hash hash;
  hash.add(static_cast<uint64_t>(violation_.kind) << 8 | static_cast<uint64_t>(violation_.noticed));
  hash.add(violation_.stacks.freed >> kMitigationShift << 1 | (violation_.lacks_mitigation ? 1U : 0U));
  const auto add = [&hash](std::span<const uintptr_t> stack) {
    hash.add(stack.size());
    for (const uintptr_t frame : stack) hash.add(frame ^ os::module_stamp(frame - 1) << 20);
  };
  if (!violation_.is_late()) add(frames());
  add(frames_of(violation_.stacks.allocated));
  add(frames_of(violation_.stacks.freed));
  return hash.value();
}

}  // namespace secheap
