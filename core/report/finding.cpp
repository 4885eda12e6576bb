#include "report/finding.h"

#include "base/bits.h"
#include "os/system.h"
#include "report/hash.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr std::string_view kKinds[] = {"double-free", "invalid-free",   "overflow",      "underflow",
                                       "over-read",   "use-after-free", "size-mismatch", "wrong-heap"};
constexpr std::string_view kMoments[] = {"access", "copy", "free", "realloc", "reuse", "a neighbour's free",
                                         "exit"};

// Enough to see past the C runtime and a wrapper or two, and few enough that recursion makes no new bugs.
constexpr size_t kTellingFrames = 6;

// At these moments the stack is a bystander's, and says nothing of the bug.
bool is_late(Noticed noticed) {
  return noticed == Noticed::kAtReuse || noticed == Noticed::kAtNeighbourFree || noticed == Noticed::kAtExit;
}

std::string_view file_name(std::string_view path) {
  size_t start = path.size();
  while (start > 0 && path[start - 1] != '/' && path[start - 1] != '\\') --start;
  return slice(path, start, path.size());
}

}  // namespace

std::string_view name_of(Kind kind) { return kKinds[static_cast<size_t>(kind)]; }
std::string_view name_of(Noticed noticed) { return kMoments[static_cast<size_t>(noticed)]; }

bool locate_frame(uintptr_t frame, os::Location& location) {
  location.module.clear();
  location.build_id.clear();
  return os::locate(frame - 1, location);
}

Finding::Finding(const Violation& violation) : violation_(violation) {
  if (violation.instruction == 0) {
    frame_count_ = os::capture_stack(frames_, kMaxStackDepth);
    return;
  }
  // The frames of the fault's delivery come first, and are dropped if the walk got past them.
  const size_t end = 1 + os::capture_stack(frames_ + 1, kMaxStackDepth - 1);
  size_t callers = 1;
  for (size_t i = end - 1; i > 0; --i) {
    if (frames_[i] == violation.instruction) callers = i + 1;
  }
  frames_[frame_count_++] = violation.instruction + 1;  // As if it were a return address.
  while (callers < end) frames_[frame_count_++] = frames_[callers++];
}

int64_t Finding::offset() const {
  return static_cast<intptr_t>(address_of(violation_.address) - address_of(violation_.block));
}

template <class AddFrame>
uint64_t Finding::identify(AddFrame add_frame) const {
  const std::span<const uintptr_t> telling =
      is_late(violation_.noticed) ? frames_of(violation_.stacks.allocated) : frames();
  Hash hash;
  hash.add(name_of(violation_.kind));
  if (telling.empty()) hash.add(violation_.size);
  for (const uintptr_t frame : telling.first(smaller(telling.size(), kTellingFrames))) add_frame(hash, frame);
  return hash.value();
}

uint64_t Finding::key() const {
  return identify([](Hash& hash, uintptr_t frame) { hash.add(frame); });
}

uint64_t Finding::signature(os::Location& scratch) const {
  return identify([&](Hash& hash, uintptr_t frame) {
    if (!locate_frame(frame, scratch)) return;
    hash.add(file_name(scratch.module.view()));
    hash.add(scratch.offset);
  });
}

}  // namespace secheap
