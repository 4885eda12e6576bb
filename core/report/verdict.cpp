#include "report/verdict.h"

#include <atomic>

#include "config/active.h"
#include "config/options.h"
#include "config/tolerate.h"
#include "os/platform.h"

namespace secheap {
namespace {

// The check binds the two words together, so a half-written pair is a miss.
struct Recent {
  std::atomic<uint64_t> signature;
  std::atomic<uint64_t> check;  // The fingerprint, the signature and whether it is listed, XORed.
};

constinit Recent recent[256] = {};

template <class Test>
bool lists(Test test) {
  TolerateEntry entry;
  for (TolerateList entries(active_options().tolerate); entries.next(entry);) {
    if (test(entry)) return true;
  }
  return false;
}

bool lists_signature(uint64_t signature) {
  return lists([signature](const TolerateEntry& entry) {
    return entry.is_signature() && entry.signature == signature;
  });
}

bool lists_module(const Finding& finding, os::Location& location) {
  if (!finding.locate_culprit(location)) location.clear();
  return lists([&](const TolerateEntry& entry) {
    return entry.covers_kind(name_of(finding.violation().kind)) &&
           matches_pattern(entry.module, location.name.view(), os::kIsWindows);
  });
}

// Chance decides whether some bugs are noticed at once or late, and an entry for the late finding covers
// both.
SECHEAP_NOINLINE Verdict judge_anew(const Finding& finding) {
  const Violation& violation = finding.violation();
  os::Location location;
  Verdict verdict{finding.signature(location), false, false};
  if (active_options().tolerate[0] == '\0') return verdict;
  const bool is_after_free = violation.kind == Kind::kUseAfterFree;
  const bool has_stacks = (violation.stacks.allocated | violation.stacks.freed) != 0;
  verdict.is_listed = lists_signature(verdict.signature) || lists_module(finding, location) ||
                      ((is_after_free || violation.kind == Kind::kOverflow) && has_stacks &&
                       lists_signature(finding.late_signature(location)));
  if (verdict.is_listed) return verdict;
  // The entry may come from a process that recorded no stacks.
  if (violation.is_late() || (is_after_free && violation.noticed == Noticed::kAtAccess)) {
    const uint64_t frameless = finding.frameless_signature(location);
    verdict.is_listed = lists_signature(frameless);
    if (verdict.is_listed && violation.is_late()) verdict.signature = frameless;
  }
  return verdict;
}

}  // namespace

Verdict judge(const Finding& finding) {
  const uint64_t fingerprint = finding.fingerprint() | 2;
  Recent& known = recent[(fingerprint >> 32) % std::size(recent)];
  const uint64_t signature = known.signature;
  const uint64_t difference = known.check ^ signature ^ fingerprint;
  Verdict verdict{signature, difference == 1, false};
  if (difference > 1) {
    verdict = judge_anew(finding);
    known.signature = verdict.signature;
    known.check = fingerprint ^ verdict.signature ^ (verdict.is_listed ? 1 : 0);
  }
  verdict.is_fatal = finding.violation().is_fatal;
  verdict.is_containable = finding.violation().is_containable();
  return verdict;
}

std::string_view Verdict::outcome() const {
  if (is_tolerated()) return "carries on: the bug is tolerated";
  if (!stops() && violation_policy().action == OnViolation::kRehearse) return "carries on: rehearsal";
  if (!stops()) return "carries on: audit mode";
  return is_listed ? "is stopped: the bug is listed in tolerate, but cannot be contained" : "is stopped";
}

bool may_be_tolerated_later(const Violation& violation) {
  return !violation_policy().never_stops && violation.is_containable() &&
         lists([](const TolerateEntry& entry) { return entry.is_signature(); }) &&
         !judge(Finding(violation, {})).is_listed;
}

// Enforcement will as a rule notice this access only later, if it is a write.
bool wants_late_signature(const Violation& violation) {
  return violation_policy().action == OnViolation::kRehearse && violation.kind == Kind::kUseAfterFree &&
         violation.noticed == Noticed::kAtAccess && violation.stacks.allocated != 0;
}

}  // namespace secheap
