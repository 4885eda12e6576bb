// What the hook knows of each heap of the process.
#pragma once

#include <atomic>

#include "base/bits.h"
#include "heap/region/block.h"
#include "native/native_quarantine.h"
#include "routing/block_log.h"
#include "routing/native.h"

namespace secheap::hook {

enum class Treatment : uint8_t {
  kServed,       // New blocks are SecHeap's. Older ones are quarantined when freed.
  kQuarantined,  // Blocks are the system's, and are quarantined when freed.
  kUntouched,    // Every call goes straight to the system.
};

// No block has this owner, so a free in its name is a free to the wrong heap.
inline constexpr Owner kNoOwner = 0xFFFF;

// Records are reused but never unmapped, so a search without the lock reads only records.
struct Heap {
  static constexpr uint32_t kNotServed = 1U << 31;
  static constexpr uint32_t kLogged = 1U << 30;
  static constexpr uint32_t kAttention = 1U << 29;  // The next call is to look at `postponed` and `halted`.
  static constexpr uint32_t kLockDepth = kAttention - 1;

  std::atomic<HANDLE> handle;
  // The depth of HeapLock, and the flags above: zero lets a call take the fast path.
  mutable std::atomic<uint32_t> gate;
  Owner owner;
  Treatment treatment;
  bool raises;      // The system's heap raises an exception on failure, whatever a call's flags say.
  bool serialized;  // It may be entered from any thread.
  uint32_t serial;  // Tells this heap from earlier ones with its handle or its record. Never zero.
  std::atomic<Heap*> next;
  std::atomic<NativeQuarantine*> quarantine;  // Made at the first free of a native block.
  Heap* next_spare;
  // Blocks that were freed by a thread which held one of SecHeap's locks.
  mutable std::atomic<void*> postponed[16];
  mutable BlockLog log;

  [[nodiscard]] HANDLE native_handle() const { return handle.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_locked() const { return (gate.load(std::memory_order_relaxed) & kLockDepth) != 0; }
  // For each block of SecHeap's that it gets on the slow path.
  SECHEAP_INLINE void note_block(const void* block) {
    if (block != nullptr && (gate.load(std::memory_order_relaxed) & kLogged) != 0 && !log.add(block, owner))
      gate &= ~kLogged;
  }
};

inline constexpr unsigned kBucketBits = 10;
inline constinit std::atomic<Heap*> heap_buckets[size_t{1} << kBucketBits] = {};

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

// Makes a record of a heap that is older than the hook. Null for a bad handle, and before open_registry().
SECHEAP_INLINE Heap* find_heap(HANDLE handle) {
  Heap* heap = find_heap_quickly(handle);
  return heap != nullptr ? heap : find_or_adopt_heap(handle);
}

// Whether ordinary heaps get SecHeap's blocks. It is set once, before the first heap is added.
void choose_to_serve(bool serve);
// From now on every heap gets a record.
void open_registry();
bool is_registry_open();

// What RtlCreateHeap was asked for.
struct HeapRequest {
  ULONG flags;
  bool fixed_size;
  bool customised;  // The caller gave the memory, the lock or further parameters.
};

Treatment treatment_for(const HeapRequest& request);
// A heap that is not `lasting` is likely to be destroyed, and so gets a log of its blocks.
void add_heap(HANDLE handle, const HeapRequest& request, bool lasting);
// Also frees its blocks in SecHeap's heap, and forgets those in its quarantine.
void remove_heap(HANDLE handle);

// Visits every heap, none of which can be removed meanwhile. `visit` must not call the system's heap.
void for_each_heap(void (*visit)(Heap& heap));

// Null if that heap has been destroyed.
HANDLE heap_with_serial(uint32_t serial);

// Writes the handles of the heaps that any thread may enter, as far as they fit, and returns their number.
size_t list_serialized_heaps(HANDLE* handles, size_t capacity);

}  // namespace secheap::hook
