#include "routing/suspension.h"

#include "config/active.h"
#include "os/lock.h"
#include "os/windows/backoff.h"
#include "os/windows/threads.h"
#include "routing/place.h"

namespace secheap::hook {
namespace {

// A holder that something else has stopped, such as a debugger, never lets go.
constexpr uint64_t kPatienceMilliseconds = 10000;

// With the system's heap, HeapLock returns only once no other thread is in the middle of a call.
bool is_in_the_way(const void* teb) {
  const uintptr_t where = place.peek(teb);
  return os::held_locks::count.peek(teb) != 0 || (where > kProbing && pointer_to<Heap>(where)->is_locked());
}

// The thread has just been suspended once, and ends up so again.
void move_out_of_the_way(HANDLE thread, const void* teb) {
  const uint64_t deadline = GetTickCount64() + kPatienceMilliseconds;
  while (os::await_suspension(thread) && is_in_the_way(teb) && GetTickCount64() < deadline) {
    // On a locked heap it must finish its call, and then stops at the heap's gate.
    const bool holds_lock = os::held_locks::count.peek(teb) != 0;
    os::held_locks::wanted = holds_lock ? teb : nullptr;
    // Zero means that another thread has resumed it already, which undoes this suspension.
    if (ULONG count = 0; NtResumeThread(thread, &count) < 0 || count == 0) break;
    for (os::Backoff backoff; GetTickCount64() < deadline; backoff.pause()) {
      if (holds_lock ? os::held_locks::count.peek(teb) == 0 : !is_in_the_way(teb)) break;
    }
    if (native.suspend_thread(thread, nullptr) < 0) break;
  }
  os::held_locks::wanted = nullptr;
}

}  // namespace

NTSTATUS NTAPI resume_thread(HANDLE thread, ULONG* previous_count) {
  if (!is_registry_open() || active_options().pointer_sweep == 0 || os::held_locks::count.get() != 0)
    return native.resume_thread(thread, previous_count);
  const os::Lock lock(os::suspension_mutex);
  return native.resume_thread(thread, previous_count);
}

NTSTATUS NTAPI suspend_thread(HANDLE thread, ULONG* previous_count) {
  if (!is_registry_open() || os::held_locks::count.get() != 0)
    return native.suspend_thread(thread, previous_count);
  const os::KeepLastError keep;
  // The caller's handle need allow no more than the suspension.
  constexpr DWORD kAccess = THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION;
  Handle own;
  DuplicateHandle(GetCurrentProcess(), thread, GetCurrentProcess(), own.put(), kAccess, FALSE, 0);
  const void* teb = own ? os::teb_of_other_thread(own.get()) : nullptr;
  if (teb == nullptr) {
    own.reset();
    return native.suspend_thread(thread, previous_count);
  }

  const os::Lock lock(os::suspension_mutex);
  ULONG unasked = 0;
  ULONG* count = previous_count != nullptr ? previous_count : &unasked;
  const NTSTATUS status = native.suspend_thread(thread, count);
  if (status >= 0 && *count == 0) move_out_of_the_way(own.get(), teb);
  return status;
}

}  // namespace secheap::hook
