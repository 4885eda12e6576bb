#pragma once

#include "arch/cpu.h"
#include "os/lock.h"
#include "os/windows/handle.h"

namespace secheap::os {

// Held by whoever suspends or resumes a thread. Two threads could otherwise suspend each other, and one
// suspension would keep a thread where another has caught it.
inline constinit Mutex suspension_mutex;

// Null unless it is a live thread of this process, and not the caller.
const void* teb_of_other_thread(HANDLE thread);

// A suspension takes effect some time after the call that asks for it. False if the thread has ended.
bool await_suspension(HANDLE thread);

// Steps through the process's other threads, oldest first, so it also meets those that start meanwhile.
// Unlike a Toolhelp snapshot, it uses no heap.
class OtherThreads {
 public:
  explicit OtherThreads(ACCESS_MASK access) : access_(access | THREAD_QUERY_LIMITED_INFORMATION) {}

  // False after the last.
  bool advance();

  [[nodiscard]] HANDLE handle() const { return thread_.get(); }
  [[nodiscard]] const void* teb() const { return teb_; }
  // Whether it has passed over a thread that is still being made. Asking for its registers may never return.
  [[nodiscard]] bool has_skipped_starting() const { return has_skipped_starting_; }

 private:
  ACCESS_MASK access_;
  Handle thread_;
  const void* teb_ = nullptr;
  bool has_skipped_starting_ = false;
};

// Threads that SecHeap has suspended. The list is too large for a stack, and starts as zeros.
class SuspendedThreads {
 public:
  // False if no handle with `access` can be kept. `suspended` becomes that handle, unless the system refuses
  // the suspension, as it does for a thread that is ending.
  [[nodiscard]] bool add(HANDLE thread, ACCESS_MASK access, HANDLE& suspended);
  void resume_all();

 private:
  size_t count_;
  HANDLE threads_[32768];
};

// The pauses of a thread that suspends another, or is about to be suspended. Neither may wait on an address,
// because the system's list of waiters has a lock that a suspended thread could hold.
class Backoff {
 public:
  void pause() {
    constexpr unsigned kSpins = 100;
    constexpr unsigned kYields = 1000;
    if (rounds_ >= kSpins + kYields) return Sleep(1);
    if (rounds_++ < kSpins) {
      arch::relax();
    } else {
      SwitchToThread();
    }
  }

 private:
  unsigned rounds_ = 0;
};

}  // namespace secheap::os
