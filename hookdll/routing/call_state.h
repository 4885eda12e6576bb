// Each thread's call state: it runs in the program, in a call on one heap, or in the system on the hook's
// behalf.
#pragma once

#include <atomic>

#include "os/platform.h"
#include "routing/heap_table.h"

namespace secheap::hook {

// Holds one of the values below, or the address of the Heap that the thread is working on.
inline constinit os::ThreadSlot call_state;

inline constexpr uintptr_t kInProgram = 0;
inline constexpr uintptr_t kInSystem = 1;
// The thread is ending the process. The others are killed wherever they are, so it keeps out of SecHeap's
// heap.
inline constexpr uintptr_t kExiting = 2;
// The thread waits for a free to reach the hook, which then moves it to kInSystem.
inline constexpr uintptr_t kProbing = 3;

// A nested call goes to the system's heap as it is: that heap may be in the middle of its own work.
SECHEAP_INLINE bool is_nested() { return call_state.get() != kInProgram; }

// Other products hook the system calls that SecHeap makes under its locks, and may use a heap in them.
SECHEAP_INLINE bool holds_lock() { return os::held_locks::count.get() != 0; }

// The TEB of a thread that is about to be suspended. The thread waits at its next call on a heap that has
// kPendingWork.
inline constinit std::atomic<const void*> thread_to_suspend{nullptr};

// Sets the thread's call state until the end of the scope.
class [[nodiscard]] ScopedCallState {
 public:
  SECHEAP_INLINE explicit ScopedCallState(uintptr_t state) { call_state.set(state); }
  SECHEAP_INLINE ~ScopedCallState() { call_state.set(previous_); }
  ScopedCallState(const ScopedCallState&) = delete;
  ScopedCallState& operator=(const ScopedCallState&) = delete;

 private:
  uintptr_t previous_ = call_state.get();
};

// Sets the call state before it reads the heap's slow_flags, so that wait_for_calls() misses no one.
SECHEAP_INLINE uint32_t begin_call(const Heap& heap) {
  call_state.set(address_of(&heap));
  arch::compiler_fence();
  return heap.slow_flags.load(std::memory_order_relaxed);
}

// The fast path's way in, only for a process whose thread slots lie in the TEB. Saying so here lets
// the compiler drop the other case from the core's inline code. If it returns true, leave_quickly() must
// follow. `harmless` names slow_flags that do not matter to the caller.
SECHEAP_INLINE bool enter_quickly(const Heap* heap, uint32_t harmless = 0) {
  if (heap == nullptr || call_state.offset() == 0 || is_nested()) [[unlikely]] {
    return false;
  }
  const size_t offset = call_state.offset();
  if ((begin_call(*heap) & ~harmless) == 0 && os::thread_state_slot.offset() != 0) [[likely]] {
    return true;
  }
  os::write_teb(offset, kInProgram);
  return false;
}

SECHEAP_INLINE void leave_quickly() { os::write_teb(call_state.offset(), kInProgram); }

// Work on a heap that the system's heap does not see. It waits, as that heap would, while another thread
// holds HeapLock. It does nothing in a nested call, or if `heap` is null.
class [[nodiscard]] HeapCall {
 public:
  SECHEAP_INLINE HeapCall(const Heap* heap, ULONG flags) : entered_(heap != nullptr && !is_nested()) {
    if (entered_ && (begin_call(*heap) & (Heap::kLockDepth | Heap::kPendingWork)) != 0)
      locked_ = enter_slowly(*heap, flags);
  }
  SECHEAP_INLINE ~HeapCall() {
    if (locked_ != nullptr) native.unlock_heap(locked_);
    if (entered_) call_state.set(kInProgram);
  }
  HeapCall(const HeapCall&) = delete;
  HeapCall& operator=(const HeapCall&) = delete;

 private:
  // Returns the heap's handle if it has taken its lock.
  static HANDLE enter_slowly(const Heap& heap, ULONG flags);

  bool entered_;
  HANDLE locked_ = nullptr;
};

// Leaves a free to the heap's next call. The block is never freed if too many are waiting.
void defer_free(const Heap& heap, void* block);

// HeapLock stops new calls only. wait_for_calls() waits for those that had already begun, for a bounded time,
// since their threads may be suspended.
void wait_for_calls(const Heap& heap);

}  // namespace secheap::hook
