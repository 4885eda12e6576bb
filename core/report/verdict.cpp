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

bool is_listed(uint64_t signature) { return lists_signature(active_options().tolerate, signature); }

bool is_module_listed(const Finding& finding, os::Location& location) {
  const Violation& violation = finding.violation();
  if (violation.kind == Kind::kUseAfterFree) {
    // Who wrote to a delayed block is not known, and its entry may be for the module that allocated it.
    if (violation.is_late() && violation.stacks.is_still_delayed()) return true;
    // A module's entry promises the old contents.
    if (violation.lacks_mitigation) return false;
  }
  if (!finding.locate_culprit(location)) location.clear();
  return lists_module(active_options().tolerate, name_of(violation.kind), location.name.view(),
                      os::kIsWindows);
}

// The present entries do not get the program past this. Another would, if the block's stack is there to make
// it from, unless the block has had its delay already.
void judge_unmitigated(const Violation& violation, Verdict& verdict) {
  const bool is_too_late = (violation.stacks.freed & kDelayed) != 0;
  verdict.is_containable = violation.stacks.allocated != 0
                               ? !is_too_late
                               : violation.is_confined && violation.kind != Kind::kUseAfterFree;
  verdict.is_listed = !verdict.is_containable && (verdict.is_listed || is_too_late);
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
  verdict.is_listed =
      is_listed(verdict.signature) || is_module_listed(finding, location) ||
      (mitigation_for(violation.kind) != 0 && has_stacks && is_listed(finding.late_signature(location)));
  if (verdict.is_listed) return verdict;
  // The entry may come from a process that recorded no stacks.
  if (violation.is_late() || (is_after_free && violation.noticed == Noticed::kAtAccess)) {
    const uint64_t frameless = finding.frameless_signature(location);
    verdict.is_listed = is_listed(frameless);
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
  // Enforcement lets a listed signature go ahead with what the block holds by now. A rehearsal does not vouch
  // for that.
  if (finding.violation().lacks_mitigation &&
      (!verdict.is_tolerated() || violation_policy().action == OnViolation::kRehearse))
    judge_unmitigated(finding.violation(), verdict);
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
         violation_policy().lists_signatures && !judge(Finding(violation, {})).is_listed;
}

bool wants_late_signature(const Violation& violation) {
  return violation.lacks_mitigation && violation.stacks.allocated != 0;
}

}  // namespace secheap
