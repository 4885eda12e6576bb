// What the hook knows of each heap of the process.
#pragma once

#include <atomic>

#include "base/bits.h"
#include "heap/region/block.h"
#include "hooks.h"
#include "native/native_quarantine.h"
#include "os/lock.h"
#include "routing/block_log.h"

namespace secheap::hook {

enum class Policy : uint8_t {
  kServed,       // New blocks are SecHeap's. The system's are quarantined when freed.
  kQuarantined,  // Blocks are the system's, and are quarantined when freed.
  kPassThrough,  // Every call goes straight to the system.
};

// No block has this owner, so a free in its name is a free to the wrong heap.
inline constexpr Owner kNoOwner = 0xFFFF;

// Records are reused but never unmapped, so a search without the lock reads only records.
struct Heap {
  static constexpr uint32_t kNotServed = 1U << 31;
  static constexpr uint32_t kLogged = 1U << 30;
  static constexpr uint32_t kPendingWork = 1U << 29;  // See `deferred_frees` and `thread_to_suspend`.
  static constexpr uint32_t kLockDepth = kPendingWork - 1;

  std::atomic<HANDLE> handle;
  // The depth of HeapLock, and the flags above: zero lets a call take the fast path.
  mutable std::atomic<uint32_t> slow_flags;
  Owner owner;
  Policy policy;
  bool raises;      // The system's heap raises an exception on failure, whatever a call's flags say.
  bool serialized;  // Any thread may enter the heap.
  uint32_t serial;  // Tells this heap from earlier ones with its handle or its record. Never zero.
  std::atomic<Heap*> next;
  std::atomic<NativeQuarantine*> quarantine;  // Made at the first free of a native block.
  Heap* next_spare;
  // Blocks that were freed by a thread which held one of SecHeap's locks.
  mutable std::atomic<void*> deferred_frees[16];
  mutable BlockLog log;

  [[nodiscard]] HANDLE native_handle() const { return handle.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_locked() const {
    return (slow_flags.load(std::memory_order_relaxed) & kLockDepth) != 0;
  }
  // For each block of SecHeap's that the heap gets on the slow path.
  SECHEAP_INLINE void note_block(const void* block) {
    if (block != nullptr && (slow_flags.load(std::memory_order_relaxed) & kLogged) != 0 &&
        !log.add(block, owner))
      slow_flags &= ~kLogged;
  }
};

inline constexpr unsigned kBucketBits = 10;
inline constinit std::atomic<Heap*> heap_buckets[size_t{1} << kBucketBits] = {};
// Guards changes to the buckets. Only the core's locks are taken under it.
inline constinit os::Mutex heap_table_mutex;

SECHEAP_INLINE std::atomic<Heap*>& bucket_of(HANDLE handle) {
  return heap_buckets[static_cast<uint32_t>(address_of(handle) >> 16) * 0x9E3779B1U >> (32 - kBucketBits)];
}

// Takes no lock, and may therefore miss a heap while another is being destroyed.
SECHEAP_INLINE Heap* find_heap_quickly(HANDLE handle) {
  Heap* heap = bucket_of(handle).load(std::memory_order_acquire);
  while (heap != nullptr && heap->handle.load(std::memory_order_acquire) != handle) [[unlikely]] {
    heap = heap->next.load(std::memory_order_acquire);
  }
  return heap;
}

Heap* find_or_adopt_heap(HANDLE handle);

// Makes a record of a pre-existing heap, which was created before the DLL was loaded. Null for a bad handle,
// and before `is_routing`.
SECHEAP_INLINE Heap* find_heap(HANDLE handle) {
  Heap* heap = find_heap_quickly(handle);
  return heap != nullptr ? heap : find_or_adopt_heap(handle);
}

// Whether ordinary heaps get SecHeap's blocks. Set once, before the first heap is added.
inline constinit bool serves_ordinary_heaps = false;
// Set when start-up is over. From then on every heap gets a record.
inline constinit std::atomic<bool> is_routing{false};

// What RtlCreateHeap was asked for.
struct HeapRequest {
  ULONG flags;
  bool fixed_size;
  bool customised;  // The caller gave the memory, the lock or further parameters.
};

Policy policy_for(const HeapRequest& request);
// A heap that is not `permanent` is likely to be destroyed, and so gets a log of its blocks.
void add_heap(HANDLE handle, const HeapRequest& request, bool permanent);
// Also frees its blocks in SecHeap's heap, and forgets those in its quarantine.
void remove_heap(HANDLE handle);

// Visits every heap, none of which can be removed meanwhile. `visit` must not call the system's heap.
template <class Visit>
void for_each_heap(Visit visit) {
  const os::Lock lock(heap_table_mutex);
  for (const std::atomic<Heap*>& bucket : heap_buckets) {
    for (Heap* heap = bucket.load(); heap != nullptr; heap = heap->next.load()) visit(*heap);
  }
}

}  // namespace secheap::hook
