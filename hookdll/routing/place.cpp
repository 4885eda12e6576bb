#include "routing/place.h"

#include "heap/front/heap.h"
#include "os/windows/backoff.h"
#include "os/windows/threads.h"

namespace secheap::hook {

HANDLE HeapCall::pass_gate(const Heap& heap, ULONG flags) {
  HANDLE locked = nullptr;
  {
    const ScopedPlace waiting(kInSystem);
    for (os::Backoff backoff; halted == NtCurrentTeb() && RtlDllShutdownInProgress() == 0;) backoff.pause();
    if (heap.is_locked() && (flags & HEAP_NO_SERIALIZE) == 0 && native.lock(heap.native_handle()) != 0)
      locked = heap.native_handle();
  }
  if ((heap.gate & Heap::kAttention) == 0 || halted != nullptr) return locked;
  heap.gate &= ~Heap::kAttention;
  for (std::atomic<void*>& slot : heap.postponed) {
    if (void* block = slot.exchange(nullptr)) heap::deallocate(block, heap.owner);
  }
  return locked;
}

void postpone_free(const Heap& heap, void* block) {
  for (std::atomic<void*>& slot : heap.postponed) {
    if (void* empty = nullptr; slot.compare_exchange_strong(empty, block)) break;
  }
  heap.gate |= Heap::kAttention;
}

void wait_for_calls(const Heap& heap) {
  constexpr uint64_t kPatienceMilliseconds = 2000;
  const os::KeepLastError keep;
  FlushProcessWriteBuffers();
  const uint64_t deadline = GetTickCount64() + kPatienceMilliseconds;
  for (os::OtherThreads threads(THREAD_QUERY_LIMITED_INFORMATION); threads.advance();) {
    os::Backoff backoff;
    while (place.peek(threads.teb()) == address_of(&heap) && GetTickCount64() < deadline) backoff.pause();
  }
}

}  // namespace secheap::hook
