// A thread's id lies in its TEB until the system frees that or gives it to another. Unlike a handle, this is
// nothing that the program could count or close.
#include "os/thread_watch.h"

#include "base/bits.h"
#include "os/windows/ntdll.h"
#include "os/windows/thread_slot.h"

namespace secheap::os {
namespace {

constexpr size_t kIdInTeb = 9 * sizeof(void*);
constexpr auto kPartialCopy = static_cast<NTSTATUS>(0x8000000D);

}  // namespace

void ThreadWatch::begin() {
  state_[0] = read_teb(offsetof(NT_TIB, Self)) + kIdInTeb;
  state_[1] = GetCurrentThreadId();
  is_watching_ = read_teb(kIdInTeb) == state_[1];
}

void ThreadWatch::end() { is_watching_ = false; }

bool ThreadWatch::has_ended() {
  if (!is_watching_) return false;
  uintptr_t id = 0;
  const NTSTATUS status = NtReadVirtualMemory(
      GetCurrentProcess(), pointer_to(static_cast<uintptr_t>(state_[0])), &id, sizeof id, nullptr);
  const bool is_unmapped = status == kPartialCopy || status == static_cast<NTSTATUS>(STATUS_ACCESS_VIOLATION);
  is_watching_ = status >= 0 ? id == state_[1] : !is_unmapped;
  return !is_watching_;
}

}  // namespace secheap::os
