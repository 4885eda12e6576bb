#include "preload/signals.h"

#include <dlfcn.h>
#include <ucontext.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "api/runtime.h"
#include "os/identity.h"
#include "os/linux/syscall.h"
#include "os/linux/system.h"
#include "preload/fork.h"
#include "preload/startup.h"

extern "C" int __sigaction(int, const struct sigaction*, struct sigaction*);

namespace secheap::preload {
namespace {

// On x86-64 a handler of one argument may be called with three.
using Handler = void (*)(int, siginfo_t*, void*);

struct Next {
  int (*sigaction)(int, const struct sigaction*, struct sigaction*) = __sigaction;
  sighandler_t (*signal)(int, sighandler_t) = nullptr;
  bool handles_faults = false;
};

constinit os::Sealed<Next> next{};

// The kernel keeps the program's mask. Null is the default action.
constinit std::atomic<Handler> program_handler{nullptr};
constinit std::atomic<int> program_flags{0};
// The child of a vfork shares these variables, and must leave them alone.
constinit uint32_t handler_owner = 0;

constexpr int kResetOnEntry = static_cast<int>(SA_RESETHAND);
constexpr int kOurFlags = SA_SIGINFO | SA_ONSTACK | kResetOnEntry;

void take_default_action(const siginfo_t& info) {
  const struct sigaction none = {};
  __sigaction(SIGSEGV, &none, nullptr);
  // A fault happens again on return. A signal that was sent, or that the kernel raised for another cause,
  // would not.
  if (info.si_code <= 0 || info.si_code == SI_KERNEL) {
    os::system_call(SYS_tgkill, os::process_id(), os::system_call(SYS_gettid), SIGSEGV);
  }
}

void on_fault(int number, siginfo_t* info, void* context) {
  const auto& machine = *static_cast<const ucontext_t*>(context);
  if (info->si_code > 0) {
    if (mend_early_fault()) return;
    os::abandon_stack_walk(&machine.uc_sigmask);
    const bool is_write = (machine.uc_mcontext.gregs[REG_ERR] & 2) != 0;
    if (runtime::handle_fault(info->si_addr, is_write,
                              static_cast<uintptr_t>(machine.uc_mcontext.gregs[REG_RIP])))
      return;
  }
  const Handler handler = (program_flags.load() & kResetOnEntry) != 0 ? program_handler.exchange(nullptr)
                                                                      : program_handler.load();
  if (handler == nullptr) {
    take_default_action(*info);
  } else {
    handler(number, info, context);
  }
}

int exchange_action(const struct sigaction* wanted, struct sigaction* old) {
  // An ignored signal stays ignored across exec, so that action is the kernel's to know.
  const bool wraps = wanted != nullptr && wanted->sa_handler != SIG_IGN && wanted->sa_sigaction != on_fault &&
                     os::process_id() == handler_owner;
  Handler old_handler = program_handler.load();
  int old_flags = program_flags.load();
  struct sigaction ours = {};
  if (wraps) {
    ours = *wanted;
    ours.sa_sigaction = on_fault;
    ours.sa_flags =
        (wanted->sa_flags & ~kResetOnEntry) | SA_SIGINFO | (wanted->sa_handler == SIG_DFL ? SA_ONSTACK : 0);
    old_flags = program_flags.exchange(wanted->sa_flags);
    old_handler = program_handler.exchange(wanted->sa_sigaction);
  }
  const int result = next.value.sigaction(SIGSEGV, wraps ? &ours : wanted, old);
  if (result == 0 && old != nullptr && old->sa_sigaction == on_fault) {
    old->sa_sigaction = old_handler;
    old->sa_flags = (old->sa_flags & ~kOurFlags) | (old_flags & kOurFlags);
  }
  return result;
}

sighandler_t exchange_handler(int number, sighandler_t handler, int flags) {
  struct sigaction wanted = {};
  struct sigaction old = {};
  wanted.sa_handler = handler;
  wanted.sa_flags = flags;
  if (handler == SIG_ERR) {
    errno = EINVAL;
    return SIG_ERR;
  }
  return sigaction(number, &wanted, &old) == 0 ? old.sa_handler : SIG_ERR;
}

}  // namespace

void start_signals(bool handle_faults) {
  next.value = {reinterpret_cast<decltype(Next::sigaction)>(dlsym(RTLD_NEXT, "sigaction")),
                reinterpret_cast<decltype(Next::signal)>(dlsym(RTLD_NEXT, "signal")), handle_faults};
  if (next.value.sigaction == nullptr) next.value.sigaction = __sigaction;
  next.seal();
  adopt_signal_handler();
  struct sigaction current = {};
  if (handle_faults && next.value.sigaction(SIGSEGV, nullptr, &current) == 0)
    exchange_action(&current, nullptr);
}

void adopt_signal_handler() { handler_owner = os::process_id(); }

SECHEAP_EXPORT int sigaction(int number, const struct sigaction* wanted, struct sigaction* old) noexcept {
  return number == SIGSEGV && next.value.handles_faults ? exchange_action(wanted, old)
                                                        : next.value.sigaction(number, wanted, old);
}

SECHEAP_EXPORT sighandler_t signal(int number, sighandler_t handler) noexcept {
  if (next.value.signal != nullptr && (number != SIGSEGV || !next.value.handles_faults))
    return next.value.signal(number, handler);
  return exchange_handler(number, handler, SA_RESTART);
}

// What `signal` means in a program that was compiled as strict ISO C.
SECHEAP_EXPORT sighandler_t __sysv_signal(int number, sighandler_t handler) noexcept {
  return exchange_handler(number, handler, kResetOnEntry | SA_NODEFER);
}

}  // namespace secheap::preload
