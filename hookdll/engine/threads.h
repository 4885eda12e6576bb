#pragma once

#include "os/windows/handle.h"

namespace secheap::hook {

// Steps through the process's other threads, oldest first, so it also meets those that start meanwhile.
// Unlike a Toolhelp snapshot, it uses no heap.
class OtherThreads {
 public:
  explicit OtherThreads(ACCESS_MASK access) : access_(access | THREAD_QUERY_LIMITED_INFORMATION) {}

  // False after the last.
  bool advance();

  [[nodiscard]] HANDLE handle() const { return thread_.get(); }
  [[nodiscard]] const void* teb() const { return teb_; }

 private:
  ACCESS_MASK access_;
  Handle thread_;
  const void* teb_ = nullptr;
};

}  // namespace secheap::hook
