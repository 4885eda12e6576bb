#include "engine/threads.h"

#include "os/windows/ntdll.h"

namespace secheap::hook {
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

bool OtherThreads::advance() {
  for (HANDLE next = nullptr; NtGetNextThread(GetCurrentProcess(), handle(), access_, 0, 0, &next) >= 0;) {
    thread_ = Handle(next);
    BasicInformation about;
    if (NtQueryInformationThread(next, kBasicInformation, &about, sizeof about, nullptr) >= 0 &&
        about.exit_status == static_cast<NTSTATUS>(STILL_ACTIVE) && about.thread != GetCurrentThreadId()) {
      teb_ = about.teb;
      return true;
    }
  }
  return false;
}

}  // namespace secheap::hook
