// The program did not ask for the signal by which SecHeap pauses its threads. So a call that only this has
// ended is made again, for the time that is left.
#pragma once

#include <cerrno>
#include <csignal>
#include <ctime>

#include "base/bits.h"
#include "config/active.h"
#include "os/linux/pause.h"
#include "os/linux/syscall.h"
#include "os/platform.h"

namespace secheap::preload {

inline constexpr long kSecond = 1'000'000'000;
inline constexpr long kMillisecond = 1'000'000;

SECHEAP_INLINE bool has_pauses() { return (active_options().aliases | active_options().pointer_sweep) != 0; }
SECHEAP_INLINE bool may_be_paused() { return has_pauses() && !os::is_only_thread(); }

// A set of signals to block or to wait for, without that of the pause. sigfillset leaves it out too.
class ProgramsSignals {
 public:
  explicit ProgramsSignals(const sigset_t* given) : given_(given) {
    if (given == nullptr || !has_pauses() || !os::is_readable(given, sizeof(uint64_t))) return;
    store_word(&own_, load_word(given) & ~(uint64_t{1} << (os::kPauseSignal - 1)));
    given_ = &own_;
  }
  ProgramsSignals(const ProgramsSignals&) = delete;
  ProgramsSignals& operator=(const ProgramsSignals&) = delete;
  ~ProgramsSignals() = default;

  operator const sigset_t*() const { return given_; }

 private:
  const sigset_t* given_;
  sigset_t own_{};
};

// What is left of a relative timeout. The first try gets the caller's own, unread.
class Remainder {
 public:
  [[nodiscard]] bool is_first_try() const { return elapsed_ == 0; }
  void update() { elapsed_ = larger(now() - start_, 1L); }

  [[nodiscard]] int of(int milliseconds) const {
    return milliseconds <= 0 ? milliseconds
                             : static_cast<int>(larger(milliseconds - elapsed_ / kMillisecond, 0L));
  }

  const timespec* of(const timespec* timeout) {
    if (timeout == nullptr || is_first_try()) return timeout;
    const long left =
        larger(smaller<long>(timeout->tv_sec, INT32_MAX) * kSecond + timeout->tv_nsec - elapsed_, 0L);
    return &(left_ = {left / kSecond, left % kSecond});
  }

 private:
  static long now() {
    timespec time{};
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * kSecond + time.tv_nsec;
  }

  long start_ = may_be_paused() ? now() : 0;
  long elapsed_ = 0;
  timespec left_{};
};

// Makes a call that returns as libc does. `is_cut` says that a pause came just as the kernel gave this
// result.
template <class Call>
SECHEAP_INLINE auto watch_call(Call call, bool& is_cut) {
  os::result_at_pause = 0;
  const auto result = call();
  const long seen = os::result_at_pause;
  os::result_at_pause = 0;
  is_cut = result == -1 ? errno == EINTR && seen == -EINTR : result > 0 && seen == result;
  return result;
}

// `wait` takes a Remainder.
template <class Wait>
SECHEAP_INLINE auto resuming(Wait wait) {
  Remainder remainder;
  if (!may_be_paused()) return wait(remainder);
  for (const int saved_errno = errno;; remainder.update()) {
    bool is_cut = false;
    const auto result = watch_call([&] { return wait(remainder); }, is_cut);
    if (result != -1 || !is_cut) return result;
    errno = saved_errno;
  }
}

}  // namespace secheap::preload
