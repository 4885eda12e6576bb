#include "os/linux/pause.h"

#include <dirent.h>
#include <linux/futex.h>
#include <ucontext.h>

#include <atomic>
#include <cerrno>
#include <charconv>
#include <climits>
#include <csignal>
#include <ctime>

#include "base/bits.h"
#include "base/text.h"
#include "os/identity.h"
#include "os/linux/file.h"
#include "os/pages.h"
#include "os/system.h"

namespace secheap::os {
namespace {

// glibc keeps this signal for running setuid in every thread, and lets no program block or handle it.
constexpr int kPauseSignal = 33;
constexpr int kPauseCode = -0x5348;  // In si_code. glibc's own have SI_TKILL.
constexpr uint64_t kMostMillisecondsToPause = 5000;
constexpr timespec kPollInterval{0, 2'000'000};
constexpr timespec kStallInterval{0, 250'000'000};
constexpr size_t kMostThreads = 1 << 16;

struct KernelAction {
  void (*handler)(int, siginfo_t*, void*);
  unsigned long flags;
  void* restorer;
  uint64_t mask;
};

struct Thread {
  long id;
  std::atomic<uint32_t> paused_in;  // The round that it last answered.
};

constinit KernelAction glibc_action{};
constinit Thread* threads = nullptr;
constinit size_t thread_count = 0;
constinit std::atomic<uint32_t> pause_round{0};  // Odd while threads are to stand still.
constinit std::atomic<uint32_t> answers{0};
constinit std::atomic<long> watched_thread{0};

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

void stand_still(uint32_t current) {
  for (long seen = -1; pause_round == current;) {
    if (!times_out(pause_round, current, kStallInterval) || watched_thread == 0) continue;
    const long now = processor_time(watched_thread);
    if (now == seen) end_round(current);
    seen = now;
  }
}

// One of the program's own would have ended the wait anyway.
bool has_signal_due(const ucontext_t& context) {
  uint64_t pending = 0;
  system_call(SYS_rt_sigpending, &pending, sizeof pending);
  constexpr uint64_t kGlibcSignals = uint64_t{3} << 31;
  return (pending & ~load_word(&context.uc_sigmask) & ~kGlibcSignals) != 0;
}

void on_signal(int number, siginfo_t* info, void* context) {
  if (info->si_code != kPauseCode) {
    if (address_of(reinterpret_cast<void*>(glibc_action.handler)) > 1)
      glibc_action.handler(number, info, context);
    return;
  }
  // The signal of an earlier round may come late, and then another follows it.
  const auto current = static_cast<uint32_t>(info->si_errno);
  if (pause_round == current) {
    threads[info->si_value.sival_int].paused_in = current;
    ++answers;
    wake_all(answers);
    stand_still(current);
  }
  const auto& interrupted = *static_cast<const ucontext_t*>(context);
  if (interrupted.uc_mcontext.gregs[REG_RAX] == -EINTR && !has_signal_due(interrupted))
    pause_ended_wait = true;
}

bool install_handler() {
  KernelAction action{};
  system_call(SYS_rt_sigaction, kPauseSignal, nullptr, &action, sizeof action.mask);
  if (action.handler == on_signal) return true;
  // glibc installs its own with the first thread. Its way back from a handler serves for this one too.
  if (action.restorer == nullptr || SIGRTMIN <= kPauseSignal) return false;
  glibc_action = action;
  action.handler = on_signal;
  action.flags |= SA_SIGINFO | SA_RESTART | SA_ONSTACK;
  action.mask = ~uint64_t{0};
  return system_call(SYS_rt_sigaction, kPauseSignal, &action, nullptr, sizeof action.mask) == 0;
}

bool signal_thread(long id) {
  if (thread_count == kMostThreads) return false;
  threads[thread_count].id = id;
  siginfo_t info{};
  info.si_signo = kPauseSignal;
  info.si_code = kPauseCode;
  info.si_errno = static_cast<int>(pause_round);
  info.si_value.sival_int = static_cast<int>(thread_count);
  const long result = system_call(SYS_rt_tgsigqueueinfo, process_id(), id, kPauseSignal, &info);
  if (result == 0) ++thread_count;
  return result == 0 || result == -ESRCH;
}

bool signal_new_threads() {
  const File tasks("/proc/self/task", O_RDONLY | O_DIRECTORY);
  const long self = system_call(SYS_gettid);
  const size_t known = thread_count;
  bool found_self = false;  // If not, /proc is missing or belongs to another namespace.
  bool all = true;
  alignas(dirent64) char entries[1024] = {};
  for (long length = 0;
       (length = system_call(SYS_getdents64, tasks.descriptor(), entries, sizeof entries)) > 0;) {
    for (long at = 0; at < length;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries + at);
      at += entry->d_reclen;
      const std::string_view name = entry->d_name;
      long id = 0;
      std::from_chars(name.begin(), name.end(), id);
      found_self |= id == self;
      bool is_new = id != 0 && id != self;
      for (size_t index = 0; index < known && is_new; ++index) is_new = threads[index].id != id;
      if (is_new) all &= signal_thread(id);
    }
  }
  return found_self && all;
}

// A thread that sleeps though it was signalled has the signal blocked: it is starting or ending, and waits
// for a lock. A thread that is gone, or a zombie, runs no more either.
bool is_at_rest(long id) {
  Text<48> path;
  (path << "/proc/self/task/").decimal(static_cast<uint64_t>(id)) << "/stat";
  const File file(path.c_str(), O_RDONLY);
  char text[64];
  const long length = system_call(SYS_read, file.descriptor(), text, sizeof text);
  if (length <= 0) return file.descriptor() == -ENOENT || length == -ESRCH || length == 0;
  const std::string_view line(text, static_cast<size_t>(length));
  const size_t state = line.rfind(')') + 2;
  return state < line.size() && line[state] != 'R' && line[state] != 'D';
}

bool await_answers(uint64_t deadline) {
  bool has_waited = false;
  for (size_t index = 0; index < thread_count;) {
    const uint32_t seen = answers;
    if (threads[index].paused_in == pause_round || (has_waited && is_at_rest(threads[index].id))) {
      ++index;
    } else if (times_out(answers, seen, kPollInterval)) {
      has_waited = true;
      if (ticks() > deadline) return false;
    }
  }
  return true;
}

}  // namespace

bool pause_other_threads() {
  // The child of an earlier fork starts within that fork's round.
  pause_round += 1 + pause_round % 2;
  watched_thread = 0;
  thread_count = 0;
  // Not from os/metadata.h, whose lock the caller holds.
  if (threads == nullptr) threads = reinterpret_cast<Thread*>(map(kMostThreads * sizeof(Thread)));
  if (threads == nullptr || !install_handler()) return false;
  // A thread may start another before it stops.
  const uint64_t deadline = ticks() + kMostMillisecondsToPause;
  for (size_t known = SIZE_MAX; known != thread_count;) {
    known = thread_count;
    if (!signal_new_threads() || !await_answers(deadline)) return false;
  }
  return true;
}

void limit_pause() { watched_thread = system_call(SYS_gettid); }

bool resume_other_threads() {
  const uint32_t current = pause_round;
  return current % 2 == 1 && end_round(current);
}

}  // namespace secheap::os
