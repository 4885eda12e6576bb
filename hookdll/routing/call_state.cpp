// Profilers, collectors and hooking libraries suspend a thread and go on using a heap of their own, and
// watchdogs terminate one. All heaps share SecHeap's locks and caches, so no thread may be left suspended or
// dead in the middle of a call. The hooks here first let it finish.
#include "routing/call_state.h"

#include "config/active.h"
#include "heap/front/heap.h"
#include "hooks.h"
#include "os/lock.h"
#include "os/windows/threads.h"

namespace secheap::hook {
namespace {

// A holder that something else has stopped, such as a debugger, never lets go.
constexpr uint64_t kSuspendTimeoutMilliseconds = 10000;

// Another thread of this process. The caller's own handle need allow no more than its request.
class OtherThread {
 public:
  // Empty for any other handle, and for a call of SecHeap's own.
  explicit OtherThread(HANDLE thread) {
    if (thread == nullptr || thread == GetCurrentThread() || !is_routing || holds_lock()) return;
    const os::KeepLastError keep;
    constexpr DWORD kAccess = THREAD_SUSPEND_RESUME | THREAD_GET_CONTEXT | THREAD_QUERY_LIMITED_INFORMATION;
    DuplicateHandle(GetCurrentProcess(), thread, GetCurrentProcess(), thread_.put(), kAccess, FALSE, 0);
    if (thread_) teb_ = os::teb_of_other_thread(thread_.get());
    if (teb_ == nullptr) thread_.reset();
  }

  explicit operator bool() const { return teb_ != nullptr; }
  [[nodiscard]] HANDLE handle() const { return thread_.get(); }

  // The thread has just been suspended once, and ends up so again, in no call and with no lock.
  void run_until_outside_heap() const {
    const os::KeepLastError keep;
    const uint64_t deadline = GetTickCount64() + kSuspendTimeoutMilliseconds;
    thread_to_suspend = teb_;
    while (os::await_suspension(handle()) && GetTickCount64() < deadline) {
      const uintptr_t state = call_state.peek(teb_);
      const bool is_in_call = state > kProbing;
      if (!is_in_call && os::held_locks::count.peek(teb_) == 0) break;
      // A busy thread might never be caught between two calls or locks, so it is made to stop there.
      if (is_in_call) pointer_to<Heap>(state)->slow_flags |= Heap::kPendingWork;
      os::held_locks::wanted = is_in_call ? nullptr : teb_;
      // Zero means that another thread has resumed it already, which undoes this suspension.
      if (ULONG count = 0; native.resume_thread(handle(), &count) < 0 || count == 0) break;
      for (os::Backoff backoff; GetTickCount64() < deadline; backoff.pause()) {
        if (is_in_call ? call_state.peek(teb_) != state : os::held_locks::count.peek(teb_) == 0) break;
      }
      if (native.suspend_thread(handle(), nullptr) < 0) break;
    }
    thread_to_suspend = os::held_locks::wanted = nullptr;
  }

 private:
  Handle thread_;
  const void* teb_ = nullptr;
};

}  // namespace

HANDLE HeapCall::enter_slowly(const Heap& heap, ULONG flags) {
  HANDLE locked = nullptr;
  {
    const ScopedCallState waiting(kInSystem);
    for (os::Backoff backoff; thread_to_suspend == NtCurrentTeb() && RtlDllShutdownInProgress() == 0;)
      backoff.pause();
    if (heap.is_locked() && (flags & HEAP_NO_SERIALIZE) == 0 && native.lock_heap(heap.native_handle()) != 0)
      locked = heap.native_handle();
  }
  if ((heap.slow_flags & Heap::kPendingWork) == 0 || thread_to_suspend != nullptr) return locked;
  heap.slow_flags &= ~Heap::kPendingWork;
  for (std::atomic<void*>& slot : heap.deferred_frees) {
    if (void* block = slot.exchange(nullptr)) heap::deallocate(block, heap.owner);
  }
  return locked;
}

void defer_free(const Heap& heap, void* block) {
  for (std::atomic<void*>& slot : heap.deferred_frees) {
    if (void* empty = nullptr; slot.compare_exchange_strong(empty, block)) break;
  }
  heap.slow_flags |= Heap::kPendingWork;
}

void wait_for_calls(const Heap& heap) {
  constexpr uint64_t kTimeoutMilliseconds = 2000;
  const os::KeepLastError keep;
  FlushProcessWriteBuffers();
  const uint64_t deadline = GetTickCount64() + kTimeoutMilliseconds;
  for (os::OtherThreads threads(THREAD_QUERY_LIMITED_INFORMATION); threads.advance();) {
    os::Backoff backoff;
    while (call_state.peek(threads.teb()) == address_of(&heap) && GetTickCount64() < deadline)
      backoff.pause();
  }
}

// The program must not undo a sweep's suspension.
NTSTATUS NTAPI resume_thread(HANDLE thread, ULONG* previous_count) {
  if (!is_routing || active_options().pointer_sweep == 0 || holds_lock())
    return native.resume_thread(thread, previous_count);
  const os::Lock lock(os::suspension_mutex);
  return native.resume_thread(thread, previous_count);
}

NTSTATUS NTAPI suspend_thread(HANDLE thread, ULONG* previous_count) {
  const OtherThread other(thread);
  if (!other) return native.suspend_thread(thread, previous_count);
  const ScopedCallState scope(kInSystem);
  const os::Lock lock(os::suspension_mutex);
  ULONG unasked = 0;
  ULONG* count = previous_count != nullptr ? previous_count : &unasked;
  const NTSTATUS status = native.suspend_thread(thread, count);
  if (status >= 0 && *count == 0) other.run_until_outside_heap();
  return status;
}

// A thread that is suspended already is outside the heap, and one that terminates itself is in no call.
NTSTATUS NTAPI terminate_thread(HANDLE thread, NTSTATUS code) {
  const OtherThread other(thread);
  if (!other) return native.terminate_thread(thread, code);
  const ScopedCallState scope(kInSystem);
  const os::Lock lock(os::suspension_mutex);
  ULONG count = 0;
  const bool is_suspended = native.suspend_thread(other.handle(), &count) >= 0;
  if (is_suspended && count == 0) other.run_until_outside_heap();
  const NTSTATUS status = native.terminate_thread(thread, code);
  if (is_suspended && status < 0) native.resume_thread(other.handle(), nullptr);
  return status;
}

}  // namespace secheap::hook
