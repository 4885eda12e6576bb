// Where each thread is: in the program, in a call on one heap, or in the system on the hook's behalf.
#pragma once

#include <atomic>

#include "os/platform.h"
#include "routing/registry.h"

namespace secheap::hook {

// Holds one of the values below, or the address of the Heap that the thread is working on.
inline constinit os::ThreadSlot place;

inline constexpr uintptr_t kInProgram = 0;
inline constexpr uintptr_t kInSystem = 1;
// The thread is ending the process. The others are killed wherever they are, so it keeps out of SecHeap's
// heap.
inline constexpr uintptr_t kExiting = 2;
// The thread waits for a free to reach the hook, which then moves it to kInSystem.
inline constexpr uintptr_t kProbing = 3;

// A nested call goes to the system's heap as it is: that heap may be in the middle of its own work.
SECHEAP_INLINE bool is_nested() { return place.get() != kInProgram; }

// Other products hook the system calls that SecHeap makes under its locks, and may use a heap in them.
SECHEAP_INLINE bool holds_lock() { return os::held_locks::count.get() != 0; }

// The TEB of a thread that is about to be suspended. It stops at a heap whose gate asks for attention.
inline constinit std::atomic<const void*> halted{nullptr};

// Moves the thread to another place, and back at the end of the scope.
class [[nodiscard]] ScopedPlace {
 public:
  SECHEAP_INLINE explicit ScopedPlace(uintptr_t where) { place.set(where); }
  SECHEAP_INLINE ~ScopedPlace() { place.set(previous_); }
  ScopedPlace(const ScopedPlace&) = delete;
  ScopedPlace& operator=(const ScopedPlace&) = delete;

 private:
  uintptr_t previous_ = place.get();
};

// Announces the thread before it looks at the gate, so that wait_for_calls() misses no one.
SECHEAP_INLINE uint32_t announce(const Heap& heap) {
  place.set(address_of(&heap));
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return heap.gate.load(std::memory_order_relaxed);
}

// The fast path's way in. It is only for a process whose thread slots lie in the TEB, and saying so here lets
// the compiler drop the other case from the core's inline code. If it returns true, leave_quickly() must
// follow. The gate's `harmless` flags do not close it.
SECHEAP_INLINE bool enter_quickly(const Heap* heap, uint32_t harmless = 0) {
  if (heap == nullptr || place.offset() == 0 || is_nested()) [[unlikely]] {
    return false;
  }
  const size_t offset = place.offset();
  if ((announce(*heap) & ~harmless) == 0 && os::thread_state_slot.offset() != 0) [[likely]] {
    return true;
  }
  os::write_teb(offset, kInProgram);
  return false;
}

SECHEAP_INLINE void leave_quickly() { os::write_teb(place.offset(), kInProgram); }

// Work on a heap that the system's heap does not see. It waits, as that heap would, while another thread
// holds HeapLock. It does nothing in a nested call, or if `heap` is null.
class [[nodiscard]] HeapCall {
 public:
  SECHEAP_INLINE HeapCall(const Heap* heap, ULONG flags) : entered_(heap != nullptr && !is_nested()) {
    if (entered_ && (announce(*heap) & (Heap::kLockDepth | Heap::kAttention)) != 0)
      locked_ = pass_gate(*heap, flags);
  }
  SECHEAP_INLINE ~HeapCall() {
    if (locked_ != nullptr) native.unlock(locked_);
    if (entered_) place.set(kInProgram);
  }
  HeapCall(const HeapCall&) = delete;
  HeapCall& operator=(const HeapCall&) = delete;

 private:
  // Returns the heap's handle if it has taken its lock.
  static HANDLE pass_gate(const Heap& heap, ULONG flags);

  bool entered_;
  HANDLE locked_ = nullptr;
};

// Leaves a free to the heap's next call. The block is never freed if too many are waiting.
void postpone_free(const Heap& heap, void* block);

// HeapLock stops new calls only. This waits for those that had already passed the gate, for a bounded time,
// since their threads may be suspended.
void wait_for_calls(const Heap& heap);

}  // namespace secheap::hook
