#include "routing/heaps.h"

#include "heap/front/heap.h"
#include "routing/blocks.h"
#include "routing/place.h"

namespace secheap::hook {
namespace {

bool is_served(const Heap* heap) { return heap != nullptr && heap->treatment == Treatment::kServed; }

bool all_intact(const Heap& heap) {
  for (Block block = heap.log.next_block(heap.owner, nullptr); block.state == BlockState::kLive;
       block = heap.log.next_block(heap.owner, block.start)) {
    if (!heap::is_intact(block.start)) return false;
  }
  return true;
}

// A block that another thread is freeing looks damaged, so damage counts only if it lasts under the lock.
bool validate_secure_blocks(const Heap& heap) {
  if (all_intact(heap)) return true;
  lock_heap(heap.native_handle());
  wait_for_calls(heap);
  const bool intact = all_intact(heap);
  unlock_heap(heap.native_handle());
  return intact;
}

NTSTATUS walk_secure_blocks(const Heap& heap, const void* after, WalkEntry& entry) {
  const Block block = heap.log.next_block(heap.owner, after);
  if (block.state != BlockState::kLive) return kNoMoreEntries;
  entry = {block.start, block.size, 0, 0, WalkEntry::kBusy, {}};
  return 0;
}

// Quarantined blocks are left out: the system's heap could not go on from one that was shown as free.
NTSTATUS walk_native_blocks(HANDLE handle, WalkEntry& entry) {
  for (WalkEntry next = entry;;) {
    const NTSTATUS status = native.walk(handle, &next);
    if (status != 0) return status;
    if ((next.flags & WalkEntry::kBusy) != 0 && NativeQuarantine::holds(next.data)) continue;
    entry = next;
    return status;
  }
}

}  // namespace

HANDLE NTAPI create_heap(ULONG flags, void* base, SIZE_T reserve, SIZE_T commit, void* lock,
                         void* parameters) {
  if (is_nested() || !is_registry_open())
    return native.create(flags, base, reserve, commit, lock, parameters);
  const HeapRequest request{flags, reserve != 0 && (flags & HEAP_GROWABLE) == 0,
                            base != nullptr || lock != nullptr || parameters != nullptr};
  // The initial size of a served heap would lie idle. One that may be impossible is left to fail.
  if (treatment_for(request) == Treatment::kServed && commit <= 1024 * kMiB)
    commit = smaller<SIZE_T>(commit, kMiB);
  HANDLE handle = nullptr;
  {
    const ScopedPlace scope((flags & HEAP_GENERATE_EXCEPTIONS) != 0 ? kInProgram : kInSystem);
    handle = native.create(flags, base, reserve, commit, lock, parameters);
  }
  if (handle != nullptr) add_heap(handle, request, false);
  return handle;
}

// The record goes first, because another thread's new heap may get this handle at once.
HANDLE NTAPI destroy_heap(HANDLE handle) {
  const Heap* heap = is_nested() || handle == GetProcessHeap() ? nullptr : find_heap(handle);
  if (heap == nullptr) return native.destroy(handle);
  const ScopedPlace scope(kInSystem);
  if (NativeQuarantine* quarantine = heap->quarantine.load()) quarantine->check_all(Noticed::kAtReuse);
  remove_heap(handle);
  return native.destroy(handle);
}

BOOL NTAPI lock_heap(HANDLE handle) {
  if (native.lock(handle) == 0) return FALSE;
  if (Heap* heap = find_heap(handle)) {
    ++heap->gate;
  }
  return TRUE;
}

BOOL NTAPI unlock_heap(HANDLE handle) {
  // The lock may be older than the hook.
  if (Heap* heap = find_heap(handle); heap != nullptr && heap->is_locked()) {
    --heap->gate;
  }
  return native.unlock(handle);
}

BOOL NTAPI validate_heap(HANDLE handle, ULONG flags, const void* block) {
  if (block == nullptr) {
    if (native.validate(handle, flags, nullptr) == 0) return FALSE;
    const Heap* heap = is_nested() ? nullptr : find_heap(handle);
    return !is_served(heap) || validate_secure_blocks(*heap) ? TRUE : FALSE;
  }
  if (!is_secure_block(handle, block)) {
    return native.validate(handle, flags, block) != 0 && !NativeQuarantine::holds(block) ? TRUE : FALSE;
  }
  const Heap* heap = find_heap(handle);
  const HeapCall call(heap, flags);
  const Block found = heap::find(block);
  return is_served(heap) && found.start == block && found.owner == heap->owner && heap::is_intact(block)
             ? TRUE
             : FALSE;
}

// The system's entries come first, then SecHeap's blocks.
NTSTATUS NTAPI walk_heap(HANDLE handle, WalkEntry* entry) {
  const Heap* heap = entry != nullptr ? find_heap(handle) : nullptr;
  if (heap == nullptr || heap->treatment == Treatment::kUntouched) return native.walk(handle, entry);
  const HeapCall call(heap, 0);
  if (entry->data == nullptr && heap->is_locked()) wait_for_calls(*heap);
  if (heap::owns(entry->data)) {
    return is_served(heap) ? walk_secure_blocks(*heap, entry->data, *entry) : kInvalidParameter;
  }
  const NTSTATUS status = walk_native_blocks(handle, *entry);
  return status == kNoMoreEntries && is_served(heap) ? walk_secure_blocks(*heap, nullptr, *entry) : status;
}

SIZE_T NTAPI compact_heap(HANDLE handle, ULONG flags) {
  if (const Heap* heap = is_nested() ? nullptr : find_heap(handle); is_served(heap)) {
    const HeapCall call(heap, flags);
    heap::trim();
  }
  return native.compact(handle, flags);
}

}  // namespace secheap::hook
