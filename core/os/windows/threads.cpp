#include "os/windows/threads.h"

#include "base/bits.h"
#include "os/pages.h"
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

// False unless it is a live thread of this process, and not the caller.
bool ask_about_other(HANDLE thread, const void*& teb) {
  BasicInformation about;
  const bool is_other =
      NtQueryInformationThread(thread, kBasicInformation, &about, sizeof about, nullptr) >= 0 &&
      about.exit_status == static_cast<NTSTATUS>(STILL_ACTIVE) && about.process == GetCurrentProcessId() &&
      about.thread != GetCurrentThreadId();
  // Wine names a thread before it has a TEB, and in 32 bits adds an offset to that null.
  teb = is_other && address_of(about.teb) >= kGranule ? about.teb : nullptr;
  return is_other;
}

}  // namespace

const void* teb_of_other_thread(HANDLE thread) {
  const void* teb = nullptr;
  ask_about_other(thread, teb);
  return teb;
}

bool await_suspension(HANDLE thread) {
  CONTEXT context;
  context.ContextFlags = CONTEXT_CONTROL;
  return GetThreadContext(thread, &context) != FALSE;
}

bool OtherThreads::advance() {
  for (HANDLE next = nullptr; NtGetNextThread(GetCurrentProcess(), handle(), access_, 0, 0, &next) >= 0;) {
    thread_ = Handle(next);
    has_passed_unborn_ |= ask_about_other(next, teb_) && teb_ == nullptr;
    if (teb_ != nullptr) return true;
  }
  return false;
}

}  // namespace secheap::os
