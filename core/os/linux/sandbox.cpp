#include "os/linux/sandbox.h"

#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <string_view>

#include "base/bits.h"
#include "os/linux/filter.h"
#include "os/linux/output.h"
#include "os/linux/proc_status.h"
#include "os/pages.h"
#include "os/system.h"

namespace secheap::os {
namespace {

struct SeenFilter {
  const SeenFilter* earlier;
  size_t length;
  sock_filter steps[BPF_MAXINSNS];
};
static_assert(sizeof(SeenFilter) <= kGranule);

// A filter may bind one thread alone, but all of them heed it.
struct Sandbox {
  std::atomic<const SeenFilter*> seen{nullptr};
  std::atomic<uint32_t> unread{0};  // Filters that are going in just now, or that could not be copied.
  std::atomic<bool> is_inherited{false};
  std::atomic<bool> is_expected{
      false};  // The program has taken the first step, and may take the next unseen.
  std::atomic<bool> is_strict{false};
  std::atomic<bool> has_file_broker{false};
  std::atomic<Trust> trust{Trust::kNothing};
};

constinit Sandbox sandbox;

// No program gets far without these, so a filter that traps one is there to emulate it.
constexpr long kVitalCalls[] = {SYS_mmap, SYS_munmap, SYS_futex, SYS_write, SYS_exit_group};

// The loader makes these, or systemd allows them in every filter.
constexpr long kStartUpCalls[] = {SYS_openat, SYS_read,         SYS_pread64,        SYS_newfstatat,
                                  SYS_close,  SYS_getrandom,    SYS_prlimit64,      SYS_getpid,
                                  SYS_gettid, SYS_geteuid,      SYS_nanosleep,      SYS_clock_gettime,
                                  SYS_brk,    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_sched_getaffinity,
                                  SYS_open};

// Only a report, a fallback, an option, mlockall or the `strict` profile needs these. All are in systemd's
// @system-service, and none is in its @ipc or @network-io.
constexpr long kServiceCalls[] = {
    SYS_readlink,      SYS_mkdirat,         SYS_renameat, SYS_flock,      SYS_getcwd,
    SYS_rt_sigpending, SYS_rt_sigtimedwait, SYS_tgkill,   SYS_getdents64, SYS_rt_tgsigqueueinfo,
    SYS_rt_sigreturn,  SYS_pwrite64,        SYS_mlock2,   SYS_munlock};

bool is_among(std::span<const long> numbers, const Call& call) {
  return std::ranges::find(numbers, call.number) != numbers.end();
}

bool is_made_by_glibcs_allocator(const Call& call) {
  if (call.number == SYS_madvise) return call.arguments[2] == MADV_DONTNEED;
  if (call.number == SYS_mremap) return (call.arguments[3] & ~MREMAP_MAYMOVE) == 0;
  return call.number == SYS_mprotect || is_among(kVitalCalls, call);
}

bool passes(const SeenFilter& filter, const Call& call) {
  const uint32_t verdict = verdict_of({filter.steps, filter.length}, call);
  if (verdict == SECCOMP_RET_ALLOW || verdict == SECCOMP_RET_LOG) return true;
  const bool is_handled =
      verdict == SECCOMP_RET_TRAP || verdict == SECCOMP_RET_USER_NOTIF || verdict == SECCOMP_RET_TRACE;
  return is_handled && is_among(kVitalCalls, call);
}

bool passes_unseen_filter(const Call& call) {
  const Trust trust = sandbox.trust;
  if (trust == Trust::kMemoryCalls && (call.number == SYS_madvise || call.number == SYS_mremap)) return true;
  return trust == Trust::kEverything || is_made_by_glibcs_allocator(call) || is_among(kStartUpCalls, call) ||
         is_among(kServiceCalls, call);
}

// Asking by prctl would be fatal under some filters. The loader has just made these calls.
bool is_known_to_be_unfiltered() {
  // A kernel without seccomp has no such line.
  uint64_t mode = 0;
  return read_status_field(File("/proc/self/status", O_RDONLY), "\nSeccomp:\t", mode) != Field::kUnreadable &&
         mode == 0;
}

// The filter is read only after the kernel has accepted it: programs pass bad ones to probe for seccomp.
long install_filter(const Call& call, long (*make)(const Call&)) {
  auto* copy = reinterpret_cast<SeenFilter*>(map(kGranule));
  ++sandbox.unread;
  const long result = make(call);
  const bool has_listener =
      call.number == SYS_seccomp && (call.arguments[1] & SECCOMP_FILTER_FLAG_NEW_LISTENER) != 0;
  const bool installed = result == 0 || (result > 0 && has_listener);
  if (installed && copy == nullptr) return result;
  if (installed) {
    const auto& filter = *pointer_to<const sock_fprog>(static_cast<uintptr_t>(call.arguments[2]));
    copy->length = filter.len;
    std::copy_n(filter.filter, filter.len, copy->steps);
    copy->earlier = sandbox.seen;
    while (!sandbox.seen.compare_exchange_weak(copy->earlier, copy)) {
    }
    sandbox.is_expected = false;
  } else if (copy != nullptr) {
    release(copy, kGranule);
  }
  --sandbox.unread;
  return result;
}

}  // namespace

void start_sandbox() { sandbox.is_inherited = !is_known_to_be_unfiltered(); }

void trust_unseen_filters(Trust trust) { sandbox.trust = trust; }

void prepare_to_terminate() { trust_unseen_filters(Trust::kEverything); }

long watch_for_filter(const Call& call, long (*make)(const Call&)) {
  const auto request = static_cast<int>(call.arguments[0]);
  const auto sets_mode = [&](long by_prctl, int by_seccomp) {
    return call.number == SYS_prctl ? request == PR_SET_SECCOMP && call.arguments[1] == by_prctl
                                    : request == by_seccomp;
  };
  if (call.number == SYS_seccomp || request == PR_SET_SECCOMP) has_first_standard_error();
  if (sets_mode(SECCOMP_MODE_FILTER, SECCOMP_SET_MODE_FILTER)) return install_filter(call, make);
  const long result = make(call);
  if (result != 0) return result;
  if (sets_mode(SECCOMP_MODE_STRICT, SECCOMP_SET_MODE_STRICT)) sandbox.is_strict = true;
  if (call.number == SYS_prctl && request == PR_SET_NO_NEW_PRIVS) sandbox.is_expected = true;
  return result;
}

bool is_allowed(const Call& call) {
  if (sandbox.is_strict) return call.number == SYS_write;
  if (sandbox.unread != 0 && !is_made_by_glibcs_allocator(call)) return false;
  for (const SeenFilter* filter = sandbox.seen; filter != nullptr; filter = filter->earlier) {
    if (!passes(*filter, call)) return false;
  }
  return (!sandbox.is_inherited && !sandbox.is_expected) || passes_unseen_filter(call);
}

bool may_open_for_writing() {
  return is_allowed({SYS_openat, {AT_FDCWD, 0, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC}});
}

void expect_file_broker() { sandbox.has_file_broker = true; }

long open_through_broker(const char* path) {
  const Call call{SYS_openat, {AT_FDCWD, to_register(path), O_RDONLY | O_CLOEXEC}};
  const SeenFilter* filter = sandbox.seen;
  const bool is_brokered = sandbox.has_file_broker && sandbox.unread == 0 && filter != nullptr &&
                           verdict_of({filter->steps, filter->length}, call) == SECCOMP_RET_TRAP;
  return is_brokered ? enter_kernel(call) : -EPERM;
}

long call_if_allowed(const Call& call) { return is_allowed(call) ? enter_kernel(call) : -EPERM; }

}  // namespace secheap::os
