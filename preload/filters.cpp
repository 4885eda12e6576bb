// prctl and syscall, by which a program installs a seccomp filter: see os/linux/sandbox.h. `syscall` also
// gives other calls the treatment that their own wrappers do.
#include <sys/prctl.h>
#include <unistd.h>

#include <array>
#include <cstdarg>

#include "os/linux/sandbox.h"
#include "preload/children.h"
#include "preload/limits.h"
#include "preload/mode.h"
#include "preload/next.h"
#include "preload/page_calls.h"
#include "preload/waits.h"
#include "report/status.h"

namespace secheap::preload {
namespace {

long pass_to_prctl(const os::Call& call) {
  const long* given = call.arguments;
  return SECHEAP_NEXT(prctl)(static_cast<int>(given[0]), given[1], given[2], given[3], given[4]);
}

long pass_to_syscall(const os::Call& call) {
  const long* given = call.arguments;
  return SECHEAP_NEXT(syscall)(call.number, given[0], given[1], given[2], given[3], given[4], given[5]);
}

long watch(const os::Call& call, long (*make)(const os::Call&)) {
  if (sealed_mode.value == Mode::kIdle) return make(call);
  const long result = os::watch_for_filter(call, make);
  if (call.number == SYS_seccomp || call.arguments[0] == PR_SET_SECCOMP)
    counters(0).cannot_log = os::may_open_for_writing() ? 0 : 1;
  return result;
}

}  // namespace

SECHEAP_EXPORT int prctl(int request, ...) noexcept {
  os::Call call{SYS_prctl, {request}};
  va_list more;
  va_start(more, request);
  for (size_t i = 1; i < 5; ++i) call.arguments[i] = va_arg(more, long);
  va_end(more);
  return static_cast<int>(watch(call, pass_to_prctl));
}

extern "C" [[gnu::used]] long secheap_watched_syscall(long number, long a, long b, long c, long d, long e,
                                                      long f) {
  const os::Call call{number, {a, b, c, d, e, f}};
  if (number == SYS_prctl || number == SYS_seccomp) return watch(call, pass_to_syscall);
  if (number == SYS_rt_sigprocmask && a != SIG_UNBLOCK && d == sizeof(uint64_t)) {
    const ProgramsSignals blocked(pointer_to<const sigset_t>(static_cast<uintptr_t>(b)));
    return pass_to_syscall({number, {a, os::to_register<const sigset_t*>(blocked), c, d}});
  }
  if (number == SYS_execve || number == SYS_execveat) return exec_by_number(call, pass_to_syscall);
  note_page_call(call);
  const long result = pass_to_syscall(call);
  if (result == 0 && (number == SYS_setrlimit || (number == SYS_prlimit64 && c != 0))) heed_limits();
  return result;
}

extern "C" [[gnu::used]] constinit void* const* const secheap_next_syscall =
    &next_functions.value[static_cast<size_t>(Next::k_syscall)];

constexpr auto kWatchedCalls = [] {
  std::array<bool, 512> is_watched{};
  for (const size_t number :
       {SYS_prctl, SYS_seccomp, SYS_setrlimit, SYS_prlimit64, SYS_rt_sigprocmask, SYS_execve, SYS_execveat,
        SYS_mmap, SYS_mremap, SYS_shmat, SYS_mprotect, SYS_pkey_mprotect, SYS_madvise, SYS_mlock, SYS_mlock2})
    is_watched[number] = true;
  return is_watched;
}();
extern "C" [[gnu::used]] constinit const std::array<bool, 512> secheap_watched_calls = kWatchedCalls;

// Other calls go on by a jump, since one may start a thread on another stack, or return twice on this one.
SECHEAP_EXPORT SECHEAP_WITHOUT_FRAME long syscall(long /*number*/, ...) noexcept {
  SECHEAP_DISPATCH(secheap_watched_calls, secheap_watched_syscall, secheap_next_syscall);
}

}  // namespace secheap::preload
