#include "preload/masks.h"

#include <atomic>

#include "base/bits.h"
#include "config/active.h"
#include "os/identity.h"
#include "os/linux/syscall.h"
#include "preload/mode.h"
#include "preload/next.h"

namespace secheap::preload {
namespace {

constinit bool keeps_faults_open = false;
[[gnu::tls_model("initial-exec")]] constinit thread_local bool blocks_faults = false;
constinit std::atomic<bool> handler_blocks_faults[NSIG]{};

bool has_faults(const sigset_t& set) { return sigismember(&set, SIGSEGV) == 1; }

template <class Change>
int change_mask(Change change, int how, const sigset_t* wanted, sigset_t* old) {
  if (!keeps_faults_open) return change(how, wanted, old);
  const bool blocked_before = blocks_faults;
  const bool names_faults = wanted != nullptr && has_faults(*wanted);
  sigset_t open{};
  if (wanted != nullptr) {
    store_word(&open, load_word(wanted));  // libc and the kernel read no more.
    if (how != SIG_UNBLOCK) sigdelset(&open, SIGSEGV);
    // A deferred signal may arrive within the call.
    if (names_faults || how == SIG_SETMASK) blocks_faults = names_faults && how != SIG_UNBLOCK;
  }
  const int result = change(how, wanted != nullptr ? &open : nullptr, old);
  // A bad `old` fails the call only after the mask has changed.
  if (how != SIG_BLOCK && how != SIG_UNBLOCK && how != SIG_SETMASK) blocks_faults = blocked_before;
  if (result == 0 && old != nullptr && blocked_before) sigaddset(old, SIGSEGV);
  return result;
}

}  // namespace

void start_masks() {
  if (!violation_policy().may_carry_on) return;
  constexpr uint64_t kFaults = uint64_t{1} << (SIGSEGV - 1);
  uint64_t inherited = 0;
  keeps_faults_open =
      os::system_call(SYS_rt_sigprocmask, SIG_UNBLOCK, &kFaults, &inherited, sizeof kFaults) == 0;
  blocks_faults = (inherited & kFaults) != 0;
}

int exchange_other_action(int number, const struct sigaction* wanted, struct sigaction* old) {
  // libc refuses the two signals that it keeps for itself before it reads the action.
  if (!keeps_faults_open || number <= 0 || number >= NSIG || number == __SIGRTMIN || number == __SIGRTMIN + 1)
    return SECHEAP_NEXT(sigaction)(number, wanted, old);
  struct sigaction open = {};
  if (wanted != nullptr) open = *wanted;
  const bool names_faults = has_faults(open.sa_mask);
  sigdelset(&open.sa_mask, SIGSEGV);
  if (SECHEAP_NEXT(sigaction)(number, wanted != nullptr ? &open : nullptr, old) != 0) return -1;
  if (old != nullptr && handler_blocks_faults[number]) sigaddset(&old->sa_mask, SIGSEGV);
  if (wanted != nullptr) handler_blocks_faults[number] = names_faults;
  return 0;
}

bool defer_sent_fault(ucontext_t& context) {
  if (!blocks_faults) return false;
  sigaddset(&context.uc_sigmask, SIGSEGV);
  SECHEAP_NEXT(pthread_sigmask)(SIG_SETMASK, &context.uc_sigmask, nullptr);
  return os::system_call(SYS_tgkill, os::process_id(), os::system_call(SYS_gettid), SIGSEGV) == 0;
}

SECHEAP_EXPORT int sigprocmask(int how, const sigset_t* wanted, sigset_t* old) noexcept {
  return change_mask(SECHEAP_NEXT(sigprocmask), how, wanted, old);
}

SECHEAP_EXPORT int pthread_sigmask(int how, const sigset_t* wanted, sigset_t* old) noexcept {
  return change_mask(SECHEAP_NEXT(pthread_sigmask), how, wanted, old);
}

}  // namespace secheap::preload
