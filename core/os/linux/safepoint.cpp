#include "os/safepoint.h"

#include <cerrno>

#include "os/careful_copy.h"
#include "os/identity.h"
#include "os/linux/mappings.h"
#include "os/linux/page_table.h"
#include "os/linux/pause.h"
#include "os/linux/sandbox.h"
#include "os/linux/signal_action.h"
#include "os/linux/system.h"
#include "os/metadata.h"

namespace secheap::os {
namespace {

constexpr int kFaults[] = {SIGSEGV, SIGBUS};
// Without a page table every page has to be read, and each then takes up room in the real one.
constexpr size_t kLargestBlindRead = size_t{64} << 30;

struct State {
  uint64_t mask = 0;
  bool has_mask = false;
  size_t handled_faults = 0;
  SignalAction actions[std::size(kFaults)]{};
  std::atomic<uint64_t> sent_faults{0};
  PageTable pages;
  bool is_in_file = false;  // The range that is being visited.
  char lines[Mappings::kBufferSize]{};
};

constinit State* state = nullptr;

// No other thread runs, so this stands in for the program's handlers unseen.
void on_fault(int number, siginfo_t* info, void* context) {
  if (info->si_code > 0 && end_careful_copy(info->si_addr, context)) return;
  if (info->si_code <= 0) {
    state->sent_faults |= signal_bit(number);
  } else {
    static_cast<void>(exchange_action(number, &state->actions[number == kFaults[0] ? 0 : 1], nullptr));
  }
}

// Only what the sandbox refuses, and a missing /proc, are taken to last.
Obstacle obstacle_for(long error, std::string_view cause) {
  return {cause, error == EPERM || error == EACCES || error == ENOENT || error == ENOSYS};
}

Obstacle take_over_faults() {
  const SignalAction ours = SignalAction::of(on_fault);
  for (size_t& at = state->handled_faults; at < std::size(kFaults); ++at) {
    if (!exchange_action(kFaults[at], &ours, &state->actions[at]))
      return {"the system refuses a signal handler", true};
  }
  return {};
}

bool may_hold_pointers(const Mapping& mapping, bool knows_pages) {
  if (!mapping.is_readable || !mapping.is_private || mapping.name.starts_with("[v")) return false;
  if (knows_pages || !mapping.name.starts_with('/') || mapping.name.starts_with("/dev/zero")) return true;
  return mapping.is_writable && !mapping.name.starts_with("/dev/");
}

}  // namespace

bool prepare_safepoints() {
  return (state = create<State>()) != nullptr && PageTable::prepare() && prepare_pauses();
}

Safepoint::Safepoint(RangeVisitor registers) {
  // The other threads' are in their signal frames. A call keeps no others.
  uintptr_t own[arch::kRegisterCount] = {};
  arch::read_own_registers(own);
  registers(reinterpret_cast<const char*>(own), reinterpret_cast<const char*>(std::end(own)));

  state->has_mask = is_allowed({SYS_rt_sigreturn, {}}) && admit_only_faults(state->mask);
  if (!state->has_mask) {
    obstacle_ = {"the system refuses to block signals, or to return from one", true};
  } else if (const long error = pause_every_thread(stopped_threads_)) {
    obstacle_ =
        obstacle_for(error, error == ETIMEDOUT ? "a thread does not stop"
                                               : "the threads cannot be listed in /proc, or signalled");
  } else {
    obstacle_ = take_over_faults();
    state->pages = PageTable::open();
  }
}

Safepoint::~Safepoint() {
  state->pages = {};
  for (size_t& at = state->handled_faults; at != 0; --at) {
    if (!exchange_action(kFaults[at - 1], &state->actions[at - 1], nullptr))
      static_cast<void>(exchange_action(kFaults[at - 1], &state->actions[at - 1], nullptr));
  }
  resume_other_threads();
  if (state->has_mask) restore_signal_mask(state->mask);
  const uint64_t sent = state->sent_faults.exchange(0);
  for (const int number : kFaults) {
    if ((sent & signal_bit(number)) != 0)
      system_call(SYS_tgkill, process_id(), system_call(SYS_gettid), number);
  }
}

void Safepoint::for_each_private_range(RangeVisitor visit) {
  Mappings mappings(state->lines);
  const char* done = nullptr;
  for (Mapping mapping{}; mappings.next(mapping);) {
    if (!may_hold_pointers(mapping, state->pages.is_open())) continue;
    if (!state->pages.is_open() && static_cast<size_t>(mapping.end - mapping.start) > kLargestBlindRead) {
      obstacle_ = {"a vast mapping would have to be read whole, since /proc's pagemap is closed"};
      return;
    }
    state->is_in_file = mapping.name.starts_with('/');
    if (!is_metadata(mapping.start, mapping.end)) visit(mapping.start, mapping.end);
    done = mapping.end;
  }
  if (mappings.error() != 0 || done == nullptr)
    obstacle_ = obstacle_for(mappings.error(), "the mappings cannot be read from /proc");
}

// NOLINTBEGIN(readability-convert-member-functions-to-static): they work only during a safepoint.
void Safepoint::for_each_used_run(const char* from, const char* to, RangeVisitor visit) {
  state->pages.for_each_run(from, to, state->is_in_file ? PageTable::Pages::kCopied : PageTable::Pages::kUsed,
                            visit);
}

void Safepoint::for_each_changed_run(const char* from, const char* to, RangeVisitor visit) {
  state->pages.for_each_run(from, to, PageTable::Pages::kChanged, visit);
}
// NOLINTEND(readability-convert-member-functions-to-static)

}  // namespace secheap::os
