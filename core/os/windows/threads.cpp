#include "os/windows/threads.h"

#include "os/windows/ntdll.h"

namespace secheap::os {
namespace {

struct BasicInformation {
  NTSTATUS exit_status;
  void* teb;
  ULONG_PTR process;
  ULONG_PTR thread;
  ULONG_PTR affinity;
  LONG priorities[2];
};

constexpr auto kBasicInformation = static_cast<THREADINFOCLASS>(0);

}  // namespace

const void* teb_of_other_thread(HANDLE thread) {
  BasicInformation about;
  const bool is_other =
      NtQueryInformationThread(thread, kBasicInformation, &about, sizeof about, nullptr) >= 0 &&
      about.exit_status == static_cast<NTSTATUS>(STILL_ACTIVE) && about.process == GetCurrentProcessId() &&
      about.thread != GetCurrentThreadId();
  return is_other ? about.teb : nullptr;
}

bool await_suspension(HANDLE thread) {
  CONTEXT context;
  context.ContextFlags = CONTEXT_CONTROL;
  return GetThreadContext(thread, &context) != FALSE;
}

bool OtherThreads::advance() {
  for (HANDLE next = nullptr; NtGetNextThread(GetCurrentProcess(), handle(), access_, 0, 0, &next) >= 0;) {
    thread_ = Handle(next);
    teb_ = teb_of_other_thread(next);
    if (teb_ != nullptr) return true;
  }
  return false;
}

}  // namespace secheap::os
