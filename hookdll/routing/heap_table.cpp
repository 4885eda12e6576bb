#include "routing/heap_table.h"

#include "os/pages.h"
#include "routing/call_state.h"

namespace secheap::hook {
namespace {

constexpr ULONG kPrivateClass = 0x1000;  // HeapCreate sets it.
constexpr ULONG kSegmentHeapFlag = 0x100;
constexpr ULONG kOrdinaryFlags =
    HEAP_NO_SERIALIZE | HEAP_GROWABLE | HEAP_CREATE_ALIGN_16 | kPrivateClass | kSegmentHeapFlag;

// heap_table_mutex guards these three.
constinit Heap* spare = nullptr;
constinit Owner last_owner = 0;  // Owner 0 is the C interface.
constinit uint32_t last_serial = 0;

Heap* take_record() {
  constexpr size_t kBatch = os::kGranule / sizeof(Heap);
  if (spare == nullptr && last_owner + kBatch < kNoOwner) {
    auto* batch = reinterpret_cast<Heap*>(os::map(os::kGranule));
    if (batch == nullptr) return nullptr;
    for (size_t i = 0; i < kBatch; ++i) {
      batch[i].owner = ++last_owner;
      batch[i].next_spare = i + 1 < kBatch ? &batch[i + 1] : nullptr;
    }
    spare = batch;
  }
  Heap* heap = spare;
  if (heap != nullptr) spare = heap->next_spare;
  return heap;
}

Heap* insert(HANDLE handle, ULONG flags, Policy policy, bool permanent) {
  Heap* heap = take_record();
  if (heap == nullptr) return nullptr;
  heap->policy = policy;
  const bool is_logged = policy == Policy::kServed && !permanent;
  if (is_logged) heap->log.start();
  heap->slow_flags = policy != Policy::kServed ? Heap::kNotServed : is_logged ? Heap::kLogged : 0;
  heap->raises = (flags & HEAP_GENERATE_EXCEPTIONS) != 0;
  heap->serialized = (flags & HEAP_NO_SERIALIZE) == 0;
  heap->serial = last_serial = last_serial % UINT32_MAX + 1;
  std::atomic<Heap*>& bucket = bucket_of(handle);
  heap->next.store(bucket.load(std::memory_order_relaxed), std::memory_order_relaxed);
  heap->handle.store(handle, std::memory_order_release);
  bucket.store(heap, std::memory_order_release);
  return heap;
}

Heap* unlink(HANDLE handle) {
  const os::Lock lock(heap_table_mutex);
  for (std::atomic<Heap*>* link = &bucket_of(handle); Heap* heap = link->load(); link = &heap->next) {
    if (heap->native_handle() != handle) continue;
    link->store(heap->next.load());
    // No handle is odd, so no search can match this record any more.
    heap->handle.store(INVALID_HANDLE_VALUE);
    return heap;
  }
  return nullptr;
}

bool is_own_reservation(HANDLE handle) {
  const os::KeepLastError keep;
  MEMORY_BASIC_INFORMATION region;
  return VirtualQuery(handle, &region, sizeof region) != 0 && region.Type == MEM_PRIVATE &&
         region.AllocationBase == handle;
}

struct PreexistingHeap {
  ULONG flags = HEAP_NO_SERIALIZE | HEAP_GENERATE_EXCEPTIONS;  // What is safe to assume.
  Policy policy = Policy::kPassThrough;
};

// A pre-existing heap is never served, because no documented call tells how it was made. Its header only
// decides whether its frees can be delayed.
bool examine(HANDLE handle, PreexistingHeap& found) {
  HeapHeader header;
  if (!os::read_safely(handle, header)) return false;
  if (header.signature == HeapHeader::kSegmentHeap) {
    found.policy = Policy::kQuarantined;
  } else if (header.signature == HeapHeader::kNtHeap && (header.flags & HEAP_GROWABLE) != 0 &&
             is_own_reservation(handle)) {
    found = {header.flags, Policy::kQuarantined};
  }
  return true;
}

}  // namespace

// Other products hook the system calls that are made here, and may use a heap in them. So those are made as
// nested calls, which adopt nothing.
Heap* find_or_adopt_heap(HANDLE handle) {
  if (!is_routing || holds_lock()) return nullptr;
  const bool may_adopt = !is_nested();
  const ScopedCallState scope(kInSystem);
  PreexistingHeap found;
  const bool readable = may_adopt && examine(handle, found);
  const os::Lock lock(heap_table_mutex);
  Heap* heap = find_heap_quickly(handle);
  return heap == nullptr && readable ? insert(handle, found.flags, found.policy, true) : heap;
}

Policy policy_for(const HeapRequest& request) {
  if (request.fixed_size || request.customised) return Policy::kPassThrough;
  return serves_ordinary_heaps && (request.flags & ~kOrdinaryFlags) == 0 ? Policy::kServed
                                                                         : Policy::kQuarantined;
}

void add_heap(HANDLE handle, const HeapRequest& request, bool permanent) {
  const ScopedCallState scope(kInSystem);
  // The handle may have a stale record: a heap in its caller's memory need never be destroyed.
  remove_heap(handle);
  const os::Lock lock(heap_table_mutex);
  insert(handle, request.flags, policy_for(request), permanent);
}

void remove_heap(HANDLE handle) {
  Heap* heap = unlink(handle);
  if (heap == nullptr) return;
  for (std::atomic<void*>& block : heap->deferred_frees) block.store(nullptr, std::memory_order_relaxed);
  if (heap->policy == Policy::kServed) {
    const ScopedCallState call(address_of(heap));  // A suspension waits for these frees as for any others.
    heap->log.deallocate_all(heap->owner);
  }
  if (NativeQuarantine* quarantine = heap->quarantine.exchange(nullptr))
    NativeQuarantine::destroy(quarantine);
  const os::Lock lock(heap_table_mutex);
  heap->next_spare = spare;
  spare = heap;
}

}  // namespace secheap::hook
