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

// Another thread of this process. The caller's own handle need allow no more than its request.
class OtherThread {
 public:
  // Empty for any other handle, and for a call of SecHeap's own.
  explicit OtherThread(HANDLE thread) {
    if (thread == nullptr || thread == GetCurrentThread() || !is_registry_open() || holds_lock()) return;
    const os::KeepLastError keep;
    constexpr DWORD kAccess = THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION;
    DuplicateHandle(GetCurrentProcess(), thread, GetCurrentProcess(), thread_.put(), kAccess, FALSE, 0);
    if (thread_) teb_ = os::teb_of_other_thread(thread_.get());
    if (teb_ == nullptr) thread_.reset();
  }

  explicit operator bool() const { return teb_ != nullptr; }
  [[nodiscard]] HANDLE handle() const { return thread_.get(); }

  // The thread has just been suspended once, and ends up so again, in no call and with no lock.
  void move_out_of_the_way() const {
    const os::KeepLastError keep;
    const uint64_t deadline = GetTickCount64() + kPatienceMilliseconds;
    halted = teb_;
    while (os::await_suspension(handle()) && GetTickCount64() < deadline) {
      const uintptr_t where = place.peek(teb_);
      const bool is_in_call = where > kProbing;
      if (!is_in_call && os::held_locks::count.peek(teb_) == 0) break;
      // A busy thread might never be caught between two calls or locks, so it is made to stop there.
      if (is_in_call) pointer_to<Heap>(where)->gate |= Heap::kAttention;
      os::held_locks::wanted = is_in_call ? nullptr : teb_;
      // Zero means that another thread has resumed it already, which undoes this suspension.
      if (ULONG count = 0; native.resume_thread(handle(), &count) < 0 || count == 0) break;
      for (os::Backoff backoff; GetTickCount64() < deadline; backoff.pause()) {
        if (is_in_call ? place.peek(teb_) != where : os::held_locks::count.peek(teb_) == 0) break;
      }
      if (native.suspend_thread(handle(), nullptr) < 0) break;
    }
    halted = os::held_locks::wanted = nullptr;
  }

 private:
  Handle thread_;
  const void* teb_ = nullptr;
};

}  // namespace

NTSTATUS NTAPI resume_thread(HANDLE thread, ULONG* previous_count) {
  if (!is_registry_open() || active_options().pointer_sweep == 0 || holds_lock())
    return native.resume_thread(thread, previous_count);
  const os::Lock lock(os::suspension_mutex);
  return native.resume_thread(thread, previous_count);
}

NTSTATUS NTAPI suspend_thread(HANDLE thread, ULONG* previous_count) {
  const OtherThread other(thread);
  if (!other) return native.suspend_thread(thread, previous_count);
  const ScopedPlace scope(kInSystem);
  const os::Lock lock(os::suspension_mutex);
  ULONG unasked = 0;
  ULONG* count = previous_count != nullptr ? previous_count : &unasked;
  const NTSTATUS status = native.suspend_thread(thread, count);
  if (status >= 0 && *count == 0) other.move_out_of_the_way();
  return status;
}

// A thread that is suspended already is out of the way, and one that terminates itself is in no call.
NTSTATUS NTAPI terminate_thread(HANDLE thread, NTSTATUS code) {
  const OtherThread other(thread);
  if (!other) return native.terminate_thread(thread, code);
  const ScopedPlace scope(kInSystem);
  const os::Lock lock(os::suspension_mutex);
  ULONG count = 0;
  const bool is_suspended = native.suspend_thread(other.handle(), &count) >= 0;
  if (is_suspended && count == 0) other.move_out_of_the_way();
  const NTSTATUS status = native.terminate_thread(thread, code);
  if (is_suspended && status < 0) native.resume_thread(other.handle(), nullptr);
  return status;
}

}  // namespace secheap::hook
