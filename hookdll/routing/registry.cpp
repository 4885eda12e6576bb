#include "routing/registry.h"

#include "os/lock.h"
#include "os/pages.h"
#include "routing/header.h"
#include "routing/place.h"

namespace secheap::hook {
namespace {

constexpr ULONG kPrivateClass = 0x1000;  // HeapCreate sets it.
constexpr ULONG kSegmentHeapFlag = 0x100;
constexpr ULONG kOrdinaryFlags =
    HEAP_NO_SERIALIZE | HEAP_GROWABLE | HEAP_CREATE_ALIGN_16 | kPrivateClass | kSegmentHeapFlag;

// Guards all below, and changes to the buckets. Only the core's locks are taken under it.
constinit os::Mutex mutex;
constinit Heap* spare = nullptr;
constinit Owner last_owner = 0;  // Owner 0 is the C interface.
constinit uint32_t last_serial = 0;
constinit bool serving = false;
constinit std::atomic<bool> open{false};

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

Heap* insert(HANDLE handle, ULONG flags, Treatment treatment, bool lasting) {
  Heap* heap = take_record();
  if (heap == nullptr) return nullptr;
  heap->treatment = treatment;
  const bool is_logged = treatment == Treatment::kServed && !lasting;
  if (is_logged) heap->log.start();
  heap->gate = treatment != Treatment::kServed ? Heap::kNotServed : is_logged ? Heap::kLogged : 0;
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
  const os::Lock lock(mutex);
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

struct OlderHeap {
  ULONG flags = HEAP_NO_SERIALIZE | HEAP_GENERATE_EXCEPTIONS;  // What is safe to assume.
  Treatment treatment = Treatment::kUntouched;
};

// An older heap is never served, because no documented call tells how it was made. Its header only decides
// whether its frees can be delayed.
bool examine(HANDLE handle, OlderHeap& older) {
  HeapHeader header;
  if (!os::read_safely(handle, header)) return false;
  if (header.signature == HeapHeader::kSegmentHeap) {
    older.treatment = Treatment::kQuarantined;
  } else if (header.signature == HeapHeader::kNtHeap && (header.flags & HEAP_GROWABLE) != 0 &&
             is_own_reservation(handle)) {
    older = {header.flags, Treatment::kQuarantined};
  }
  return true;
}

template <class Visitor>
void visit_all(Visitor visit) {
  const os::Lock lock(mutex);
  for (const std::atomic<Heap*>& bucket : heap_buckets) {
    for (Heap* heap = bucket.load(); heap != nullptr; heap = heap->next.load()) visit(*heap);
  }
}

}  // namespace

// Other products hook the system calls that are made here, and may use a heap in them. So those are made as
// nested calls, which adopt nothing.
Heap* find_or_adopt_heap(HANDLE handle) {
  if (!is_registry_open() || holds_lock()) return nullptr;
  const bool may_adopt = !is_nested();
  const ScopedPlace scope(kInSystem);
  OlderHeap older;
  const bool readable = may_adopt && examine(handle, older);
  const os::Lock lock(mutex);
  Heap* heap = find_heap_quickly(handle);
  return heap == nullptr && readable ? insert(handle, older.flags, older.treatment, true) : heap;
}

void choose_to_serve(bool serve) { serving = serve; }

void open_registry() { open.store(true, std::memory_order_release); }

bool is_registry_open() { return open.load(std::memory_order_acquire); }

Treatment treatment_for(const HeapRequest& request) {
  if (request.fixed_size || request.customised) return Treatment::kUntouched;
  return serving && (request.flags & ~kOrdinaryFlags) == 0 ? Treatment::kServed : Treatment::kQuarantined;
}

void add_heap(HANDLE handle, const HeapRequest& request, bool lasting) {
  const ScopedPlace scope(kInSystem);
  // The handle may have a stale record: a heap in its caller's memory need never be destroyed.
  remove_heap(handle);
  const os::Lock lock(mutex);
  insert(handle, request.flags, treatment_for(request), lasting);
}

void remove_heap(HANDLE handle) {
  Heap* heap = unlink(handle);
  if (heap == nullptr) return;
  for (std::atomic<void*>& block : heap->postponed) block.store(nullptr, std::memory_order_relaxed);
  if (heap->treatment == Treatment::kServed) {
    const ScopedPlace call(address_of(heap));  // A suspension waits for these frees as for any others.
    heap->log.deallocate_all(heap->owner);
  }
  if (NativeQuarantine* quarantine = heap->quarantine.exchange(nullptr))
    NativeQuarantine::destroy(quarantine);
  const os::Lock lock(mutex);
  heap->next_spare = spare;
  spare = heap;
}

void for_each_heap(void (*visit)(Heap& heap)) { visit_all(visit); }

HANDLE heap_with_serial(uint32_t serial) {
  HANDLE found = nullptr;
  visit_all([&](const Heap& heap) {
    if (heap.serial == serial) found = heap.native_handle();
  });
  return found;
}

size_t list_serialized_heaps(HANDLE* handles, size_t capacity) {
  size_t count = 0;
  visit_all([&](const Heap& heap) {
    if (heap.serialized && count < capacity) handles[count++] = heap.native_handle();
  });
  return count;
}

}  // namespace secheap::hook
