#pragma once

#include "os/mutex.h"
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
  [[nodiscard]] bool has_passed_unborn() const { return has_passed_unborn_; }

 private:
  ACCESS_MASK access_;
  Handle thread_;
  const void* teb_ = nullptr;
  bool has_passed_unborn_ = false;
};

}  // namespace secheap::os
