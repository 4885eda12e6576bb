#include "os/linux/interrupted_wait.h"

#include <linux/futex.h>
#include <sys/resource.h>

#include <cerrno>
#include <ctime>
#include <initializer_list>
#include <utility>

#include "base/bits.h"
#include "os/linux/syscall.h"
#include "os/pages.h"

namespace secheap::os {
namespace {

constexpr long kSecond = 1'000'000'000;
constexpr long kNoTimeout = -1;  // Or one that stays right when the call is made again.
constexpr long kUnknownCall = -2;

// A relative timeout starts anew with the call. So that frequent forks cannot put it off for ever, the thread
// remembers when it is due.
struct Resumed {
  greg_t instruction;
  greg_t stack;
  long timeout;
  long sleeps;
  long deadline;
};

[[gnu::tls_model("initial-exec")]] constinit thread_local Resumed resumed{};

// The kernel has overwritten the number, but glibc loads it just before the instruction, with at most one
// short load in between.
long number_of_call(const char* after) {
  constexpr size_t kReach = 11;
  if (address_of(after) % kPageSize < 2 || std::memcmp(after - 2, "\x0F\x05", 2) != 0) return -1;
  for (const size_t back : {size_t{7}, kReach}) {
    if (address_of(after) % kPageSize < back) break;
    const char* load = after - back;
    const bool is_next = back != kReach || load[5] == '\x8B';
    if (is_next && load[0] == '\xB8' && load[3] == 0 && load[4] == 0) {
      uint16_t number = 0;
      std::memcpy(&number, load + 1, sizeof number);
      return number;
    }
  }
  return -1;
}

long from_milliseconds(greg_t value) {
  const auto milliseconds = static_cast<int>(value);
  return milliseconds < 0 ? kNoTimeout : milliseconds * (kSecond / 1000);
}

long from_timespec(greg_t address) {
  const auto* time = pointer_to<const timespec>(static_cast<uintptr_t>(address));
  return time == nullptr || time->tv_sec > INT32_MAX ? kNoTimeout : time->tv_sec * kSecond + time->tv_nsec;
}

long relative_timeout(long number, const greg_t* registers) {
  switch (number) {
    case SYS_pause:
    case SYS_rt_sigsuspend:
    case SYS_select:
    case SYS_pselect6:
    case SYS_ppoll:
      return kNoTimeout;
    case SYS_poll:
      return from_milliseconds(registers[REG_RDX]);
    case SYS_epoll_wait:
    case SYS_epoll_pwait:
      return from_milliseconds(registers[REG_R10]);
    case SYS_rt_sigtimedwait:
      return from_timespec(registers[REG_RDX]);
    case SYS_clock_nanosleep:
      return (registers[REG_RSI] & TIMER_ABSTIME) != 0 || registers[REG_RDX] == registers[REG_R10]
                 ? kNoTimeout
                 : from_timespec(registers[REG_RDX]);
    case SYS_futex:
      return (registers[REG_RSI] & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET ? kNoTimeout : kUnknownCall;
    default:
      return kUnknownCall;
  }
}

long sleep_count() {
  rusage usage{};
  system_call(SYS_getrusage, RUSAGE_THREAD, &usage);
  return usage.ru_nvcsw;
}

bool has_signal_due(const ucontext_t& context) {
  uint64_t pending = 0;
  system_call(SYS_rt_sigpending, &pending, sizeof pending);
  constexpr uint64_t kGlibcSignals = uint64_t{3} << 31;
  return (pending & ~load_word(&context.uc_sigmask) & ~kGlibcSignals) != 0;
}

}  // namespace

// A thread that is at the same place, and has slept at most once since it was resumed, is in the same call.
InterruptedWait::InterruptedWait(ucontext_t& context)
    : context_(context),
      is_same_call_(resumed.stack == context.uc_mcontext.gregs[REG_RSP] &&
                    sleep_count() <= resumed.sleeps + 1) {}

void InterruptedWait::resume() const {
  greg_t* registers = context_.uc_mcontext.gregs;
  if (is_same_call_ && registers[REG_RIP] == resumed.instruction) {
    resumed.sleeps = sleep_count();  // It has not yet got as far as making the call again.
    return;
  }
  const Resumed earlier = std::exchange(resumed, {});
  // The instruction leaves its return address in RCX.
  if (registers[REG_RAX] != -EINTR || registers[REG_RCX] != registers[REG_RIP]) return;
  const long number = number_of_call(pointer_to(static_cast<uintptr_t>(registers[REG_RIP])));
  const long timeout = relative_timeout(number, registers);
  if (timeout == kUnknownCall || has_signal_due(context_)) return;
  if (timeout != kNoTimeout) {
    timespec time{};
    system_call(SYS_clock_gettime, CLOCK_MONOTONIC, &time);
    const long now = time.tv_sec * kSecond + time.tv_nsec;
    const bool goes_on =
        is_same_call_ && earlier.instruction + 2 == registers[REG_RIP] && earlier.timeout == timeout;
    if (goes_on && now >= earlier.deadline) {
      registers[REG_RAX] = number == SYS_rt_sigtimedwait ? -EAGAIN : 0;
      return;
    }
    resumed = {registers[REG_RIP] - 2, registers[REG_RSP], timeout, sleep_count(),
               goes_on ? earlier.deadline : now + timeout};
  }
  registers[REG_RAX] = number;
  registers[REG_RIP] -= 2;
}

}  // namespace secheap::os
