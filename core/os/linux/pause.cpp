#include "os/linux/pause.h"

#include <linux/futex.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <ctime>
#include <span>

#include "base/bits.h"
#include "os/identity.h"
#include "os/linux/proc.h"
#include "os/linux/signals.h"
#include "os/pages.h"
#include "os/safepoint.h"
#include "os/system.h"

namespace secheap::os {
namespace {

// Finds the process's threads where a sandbox hides their list, but tells their number. It tries ids with the
// null signal. The kernel gives them out in rising order, so few have to be tried.
namespace thread_probe {

constexpr long kIdLimit = 4 << 20;
constexpr long kTriesBetweenCounts = 1024;

struct Known {
  std::atomic<int32_t> id;
  std::atomic<uint32_t> owed;
};

constinit Known known[1024]{};  // The caller is among them. An id of zero marks a vacant entry.
constinit long newest = 0;

Known* entry_of(long id) {
  Known* found = std::ranges::find_if(known, [id](const Known& thread) { return thread.id == id; });
  return found == std::end(known) ? nullptr : found;
}

// How many are not known, or minus an error. One that ends in between makes that too many, never too few.
long count_missing(long process) {
  uint64_t count = 0;
  const File status = open_about_self("status");
  if (!status.is_open()) return status.descriptor();
  if (read_status_field(status, "\nThreads:\t", count, 10) != Field::kRead) return -ENOENT;
  for (Known& thread : known) {
    const long result = thread.id == 0 ? -ESRCH : system_call(SYS_tgkill, process, thread.id.load(), 0);
    if (result == -ESRCH) {
      thread.id = 0;
    } else if (result != 0) {
      return result;
    } else if (count-- == 0) {
      return -EAGAIN;
    }
  }
  return static_cast<long>(count);
}

// Zero, or the error that has kept some from being found. One thread at a time.
long refresh() {
  const long process = process_id();
  long missing = count_missing(process);
  // In the child of a fork, none is known any more.
  const long start =
      entry_of(process) == nullptr ? process : larger(newest - kTriesBetweenCounts / 16, process);
  for (long tries = 1; missing > 0; ++tries) {
    if (tries > 2 * kIdLimit) return EAGAIN;
    // Every second try is for ids that have started over.
    const long id = tries / 2 + (tries % 2 == 1 ? start : 0);
    const long result = system_call(SYS_tgkill, process, id, 0);
    if (result != 0 && result != -ESRCH) return -result;
    const bool is_new = result == 0 && entry_of(id) == nullptr;
    if (is_new) {
      Known* vacant = entry_of(0);
      if (vacant == nullptr) return EPERM;
      vacant->owed = 0;
      vacant->id = static_cast<int32_t>(newest = id);
    }
    // The thread that was found may be newer than the count.
    if ((is_new && --missing == 0) || tries % kTriesBetweenCounts == 0) missing = count_missing(process);
  }
  return -missing;
}

// A sandbox that hides the list also forbids a signal that carries a value, so `owed` counts the signals that
// are SecHeap's.
long send_signal(long id, int number) {
  Known& thread = *entry_of(id);
  ++thread.owed;
  const long result = system_call(SYS_tgkill, process_id(), id, number);
  if (result != 0) --thread.owed;
  return result;
}

// In the handler: true if the thread was owed one.
bool take_signal(long id) {
  Known* thread = newest == 0 ? nullptr : entry_of(id);
  if (thread == nullptr || thread->owed == 0) return false;
  --thread->owed;
  return true;
}

}  // namespace thread_probe

constexpr int kPauseCode = -0x5348;  // In si_code. glibc's own have SI_TKILL.
constexpr uint64_t kMostMillisecondsToPause = 5000;
constexpr uint64_t kMostMillisecondsForSweep = 500;
constexpr timespec kPollInterval{0, 2'000'000};
constexpr timespec kStallInterval{0, 250'000'000};
constexpr size_t kMostThreads = 1 << 15;

struct Thread {
  long id;
  std::atomic<uint32_t> paused_in;  // The round that it last answered.
};

constinit SignalAction glibc_action{};
constinit Thread* threads = nullptr;
constinit std::atomic<size_t> thread_count{0};
constinit std::atomic<bool> is_probing{false};
constinit std::atomic<uint32_t> pause_round{0};  // Odd while threads are to stand still.
constinit std::atomic<uint32_t> answers{0};
constinit std::atomic<long> watched_thread{0};
constinit long lagging_thread = 0;

// Where the wait itself fails, the caller must still get to its deadline.
bool times_out(std::atomic<uint32_t>& word, uint32_t value, const timespec& timeout) {
  const long result = system_call(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, &timeout);
  if (result == 0 || result == -EAGAIN || result == -EINTR) return false;
  if (result != -ETIMEDOUT) system_call(SYS_nanosleep, &timeout, nullptr);
  return true;
}

void wake_all(std::atomic<uint32_t>& word) { system_call(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

bool end_round(uint32_t current) {
  if (!pause_round.compare_exchange_strong(current, current + 1)) return false;
  wake_all(pause_round);
  return true;
}

long processor_time(long thread) {
  timespec time{};
  system_call(SYS_clock_gettime, ~thread * 8 + 6, &time);  // The kernel's name for that thread's clock.
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

void wait_until_resumed(uint32_t current) {
  for (long seen = -1; pause_round == current;) {
    if (!times_out(pause_round, current, kStallInterval) || watched_thread == 0) continue;
    const long now = processor_time(watched_thread);
    if (now == seen) end_round(current);
    seen = now;
  }
}

// A signal of the program's own would have ended the wait anyway.
bool has_signal_due(const ucontext_t& context) {
  uint64_t pending = 0;
  system_call(SYS_rt_sigpending, &pending, sizeof pending);
  constexpr uint64_t kGlibcSignals = uint64_t{3} << 31;
  return (pending & ~load_word(&context.uc_sigmask) & ~kGlibcSignals) != 0;
}

void answer(uint32_t current, Thread& self) {
  self.paused_in = current;
  ++answers;
  wake_all(answers);
  wait_until_resumed(current);
}

// A signal without a value names no round, so a late one stands for this round's.
bool answer_plain_signal(const siginfo_t& info) {
  const long id = is_probing && info.si_code == SI_TKILL ? system_call(SYS_gettid) : 0;
  if (id <= 0 || !thread_probe::take_signal(id)) return false;
  const uint32_t current = pause_round;
  const std::span signalled(threads, current % 2 == 1 ? thread_count.load() : 0);
  if (const auto self = std::ranges::find(signalled, id, &Thread::id); self != signalled.end())
    answer(current, *self);
  return true;
}

void on_signal(int number, siginfo_t* info, void* context) {
  if (info->si_code == kPauseCode) {
    // The signal of an earlier round may come late, and then another follows it.
    const auto current = static_cast<uint32_t>(info->si_errno);
    if (pause_round == current) answer(current, threads[info->si_value.sival_int]);
  } else if (!answer_plain_signal(*info)) {
    if (address_of(reinterpret_cast<void*>(glibc_action.handler)) > 1)
      glibc_action.handler(number, info, context);
    return;
  }
  const auto& interrupted = *static_cast<const arch::Context*>(context);
  const std::optional<long> result = arch::system_call_result(interrupted);
  if (result && !has_signal_due(interrupted)) result_at_pause = *result;
}

// glibc installs its own handler with the first thread, so this looks each time.
long install_handler() {
#ifdef SECHEAP_THREAD_SANITIZER
  // Through libc, so that ThreadSanitizer holds the signal back while a thread is inside its runtime.
  struct sigaction deferred = {.sa_flags = SA_SIGINFO | SA_RESTART};
  deferred.sa_sigaction = on_signal;
  return sigaction(kPauseSignal, &deferred, nullptr) == 0 ? 0 : EPERM;
#endif
  SignalAction action{};
  if (SIGRTMIN <= kPauseSignal || !exchange_action(kPauseSignal, nullptr, &action)) return EPERM;
  if (action.handler == on_signal) return 0;
  glibc_action = action;
  action = SignalAction::of(on_signal);
  return exchange_action(kPauseSignal, &action, nullptr) ? 0 : EPERM;
}

// Each of the three signal_ functions returns zero or an error.
long signal_thread(long id) {
  if (thread_count == kMostThreads) return EAGAIN;
  if (const long error = thread_count == 0 ? install_handler() : 0) return error;
  threads[thread_count].id = id;
  siginfo_t info{};
  info.si_signo = kPauseSignal;
  info.si_code = kPauseCode;
  info.si_errno = static_cast<int>(pause_round);
  info.si_value.sival_int = static_cast<int>(thread_count++);
  const long result = is_probing ? thread_probe::send_signal(id, kPauseSignal)
                                 : system_call(SYS_rt_tgsigqueueinfo, process_id(), id, kPauseSignal, &info);
  return result == -ESRCH ? 0 : -result;
}

long signal_probed_threads() {
  if (const long error = thread_probe::refresh()) return error;
  is_probing = true;
  const std::span earlier(threads, thread_count.load());
  const long self = system_call(SYS_gettid);
  for (const thread_probe::Known& thread : thread_probe::known) {
    const long id = thread.id;
    if (id == 0 || id == self || std::ranges::find(earlier, id, &Thread::id) != earlier.end()) continue;
    if (const long error = signal_thread(id)) return error;
  }
  return 0;
}

long signal_new_threads() {
  const size_t known = thread_count;
  std::span<Thread> earlier(threads, known);
  ThreadList list;
  if (is_probing || list.is_forbidden()) return signal_probed_threads();
  // The list keeps its order, so as a rule a thread that is known is the next one.
  size_t expected = 0;
  for (long id = 0; list.next(id);) {
    if (expected < known && threads[expected].id == id) {
      ++expected;
    } else if (std::ranges::find(earlier, id, &Thread::id) == earlier.end()) {
      if (const long error = signal_thread(id)) return error;
    }
  }
  return list.error();
}

// A thread that sleeps though it was signalled has the signal blocked. As a rule it is starting or ending,
// and waits for a lock. That is enough for a fork, but a sweep needs its registers.
bool await_answers(uint64_t deadline, bool needs_registers) {
  bool has_waited = false;
  for (size_t index = 0; index < thread_count;) {
    const uint32_t seen = answers;
    const long id = threads[index].id;
    bool is_done = threads[index].paused_in == pause_round;
    if (!is_done && has_waited) {
      const ThreadState state(id);
      is_done = state.runs_no_program || threads[index].paused_in == pause_round ||
                (state.is_asleep && !needs_registers);
      if (!is_done && ((state.is_asleep && has_signal_pending(id, kPauseSignal)) || ticks() > deadline)) {
        lagging_thread = id;
        return false;
      }
    }
    if (is_done) {
      ++index;
    } else if (times_out(answers, seen, kPollInterval)) {
      has_waited = true;
    }
  }
  return true;
}

long pause_threads(bool needs_registers) {
  // The child of an earlier fork starts within that fork's round.
  pause_round += 1 + pause_round % 2;
  watched_thread = 0;
  thread_count = 0;
  lagging_thread = 0;
  if (!prepare_pauses()) return ENOMEM;
  // A thread may start another before it stops.
  const uint64_t deadline =
      ticks() + (needs_registers ? kMostMillisecondsForSweep : kMostMillisecondsToPause);
  for (size_t known = SIZE_MAX; known != thread_count;) {
    known = thread_count;
    if (const long error = signal_new_threads()) return error;
    if (!await_answers(deadline, needs_registers)) return ETIMEDOUT;
  }
  return 0;
}

}  // namespace

// Not from os/metadata.h, whose lock a fork holds.
bool prepare_pauses() {
  if (threads == nullptr) threads = reinterpret_cast<Thread*>(map(kMostThreads * sizeof(Thread)));
  return threads != nullptr;
}

bool is_thread_lagging() {
  return lagging_thread != 0 && !ThreadState(lagging_thread).runs_no_program &&
         has_signal_pending(lagging_thread, kPauseSignal);
}

long pause_every_thread(size_t& count) {
  const long error = pause_threads(true);
  count = thread_count;
#ifdef SECHEAP_THREAD_SANITIZER
  ended_threads.load();
#endif
  return error;
}

bool pause_other_threads() { return pause_threads(false) == 0; }

void limit_pause() { watched_thread = system_call(SYS_gettid); }

bool resume_other_threads() {
  const uint32_t current = pause_round;
  return current % 2 == 1 && end_round(current);
}

}  // namespace secheap::os
