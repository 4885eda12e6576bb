#include "routing/blocks.h"

#include "heap/front/fast_path.h"
#include "heap/front/heap.h"
#include "routing/known_blocks.h"
#include "routing/native_blocks.h"
#include "routing/place.h"

namespace secheap::hook {
namespace {

SECHEAP_INLINE bool is_in_secure_heap(const void* address) { return heap::page_map.find(address) != nullptr; }

Owner owner_of(const Heap* heap) { return heap != nullptr ? heap->owner : kNoOwner; }

// Null if the call is to reach the system's heap unchanged.
SECHEAP_INLINE Heap* heap_to_guard(HANDLE handle, ULONG flags) {
  if (is_nested() || is_internal(flags)) return nullptr;
  Heap* heap = find_heap(handle);
  return heap != nullptr && heap->treatment != Treatment::kUntouched ? heap : nullptr;
}

SECHEAP_INLINE void* allocate_secure(const Heap& heap, ULONG flags, SIZE_T size) {
  return (flags & HEAP_ZERO_MEMORY) != 0 ? heap::allocate_zeroed(size, heap.owner)
                                         : heap::allocate_or<heap::allocate_slowly>(size, heap.owner);
}

SECHEAP_NOINLINE void* allocate_slowly(HANDLE handle, ULONG flags, SIZE_T size) {
  Heap* heap = heap_to_guard(handle, flags);
  if (heap == nullptr) {
    void* block = native.allocate(handle, flags, size);
    known_blocks.forget(block);
    return block;
  }
  if (heap->treatment != Treatment::kServed || (flags & ~kPlainFlags) != 0) {
    return allocate_native(*heap, flags, size);
  }
  void* block = nullptr;
  {
    const HeapCall call(heap, flags);
    block = allocate_secure(*heap, flags, size);
    heap->note_block(block);
  }
  return block != nullptr ? block : fail_for_memory(flags);
}

// The fast path of a heap that keeps a log. The call has entered it.
SECHEAP_NOINLINE void* allocate_logged(Heap& heap, ULONG flags, SIZE_T size) {
  void* block = allocate_secure(heap, flags, size);
  heap.note_block(block);
  leave_quickly();
  return block != nullptr ? block : fail_for_memory(0);
}

SECHEAP_NOINLINE BOOL deallocate_slowly(HANDLE handle, ULONG flags, void* block) {
  if (block != nullptr && is_secure_block(handle, block)) {
    if (place.get() == kExiting) return TRUE;
    const Heap* heap = find_heap(handle);
    if (holds_lock()) {
      if (heap != nullptr) postpone_free(*heap, block);
      return TRUE;
    }
    const HeapCall call(heap, flags);
    heap::deallocate(block, owner_of(heap));
    return TRUE;
  }
  Heap* heap = block != nullptr ? heap_to_guard(handle, flags) : nullptr;
  if (heap != nullptr) return free_native(*heap, flags, block) ? TRUE : FALSE;
  if (place.get() == kProbing) place.set(kInSystem);
  known_blocks.forget(block);
  return native.free(handle, flags, block);
}

// kNoSize unless a live block starts there.
SIZE_T secure_size(const void* block) { return heap::size_of(block, kNoSize); }

void* resize_secure(Heap* heap, ULONG flags, void* block, SIZE_T size) {
  const HeapCall call(heap, flags);
  const SIZE_T old_size = (flags & HEAP_ZERO_MEMORY) != 0 ? secure_size(block) : kNoSize;
  void* result = nullptr;
  if ((flags & HEAP_REALLOC_IN_PLACE_ONLY) == 0) {
    result = heap::reallocate(block, size, owner_of(heap));
    if (result != block && heap != nullptr) heap->note_block(result);
  } else if (heap::resize_in_place(block, size, owner_of(heap))) {
    result = block;
  }
  if (result != nullptr && size > old_size)
    std::memset(static_cast<char*>(result) + old_size, 0, size - old_size);
  return result;
}

// For a thread that must keep out of SecHeap's heap.
void* move_out(HANDLE handle, ULONG flags, void* block, SIZE_T size) {
  const SIZE_T old_size = secure_size(block);
  void* moved = old_size != kNoSize ? native.allocate(handle, flags, size) : nullptr;
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, smaller(size, old_size));
  deallocate_slowly(handle, flags, block);
  return moved;
}

// Like Windows, this answers for a block of any heap.
SECHEAP_NOINLINE SIZE_T size_slowly(HANDLE handle, ULONG flags, const void* block) {
  SIZE_T size = kNoSize;
  if (is_secure_block(handle, block)) {
    const HeapCall call(find_heap(handle), flags);
    size = secure_size(block);
  } else if (!NativeQuarantine::holds(block)) {
    return native.size(handle, flags, block);
  }
  if (size == kNoSize) fail_for_parameter();
  return size;
}

enum class Origin { kSystem, kSecure, kNeither };

// The system's heap takes a quarantined block for a live one, so it must not be asked about it.
Origin origin_of(HANDLE handle, const void* block) {
  if (is_secure_block(handle, block))
    return secure_size(block) != kNoSize ? Origin::kSecure : Origin::kNeither;
  return NativeQuarantine::holds(block) ? Origin::kNeither : Origin::kSystem;
}

}  // namespace

bool is_secure_block(HANDLE handle, const void* block) {
  return is_in_secure_heap(block) && !is_in_secure_heap(handle);
}

void* NTAPI allocate(HANDLE handle, ULONG flags, SIZE_T size) {
  Heap* heap = find_heap_quickly(handle);
  if ((flags & ~(HEAP_NO_SERIALIZE | HEAP_ZERO_MEMORY)) != 0) return allocate_slowly(handle, flags, size);
  if (!enter_quickly(heap)) {
    const bool is_logged = heap != nullptr && heap->gate.load(std::memory_order_relaxed) == Heap::kLogged;
    return is_logged && enter_quickly(heap, Heap::kLogged) ? allocate_logged(*heap, flags, size)
                                                           : allocate_slowly(handle, flags, size);
  }
  void* block = allocate_secure(*heap, flags, size);
  leave_quickly();
  return block != nullptr ? block : fail_for_memory(0);
}

BOOL NTAPI deallocate(HANDLE handle, ULONG flags, void* block) {
  const Heap* heap = find_heap_quickly(handle);
  if (!is_in_secure_heap(block) || !enter_quickly(heap, Heap::kLogged))
    return deallocate_slowly(handle, flags, block);
  heap::deallocate_or<heap::deallocate_slowly>(block, heap->owner);
  leave_quickly();
  return TRUE;
}

void* NTAPI reallocate(HANDLE handle, ULONG flags, void* block, SIZE_T size) {
  if (is_secure_block(handle, block)) {
    if ((place.get() == kExiting || holds_lock()) && (flags & HEAP_REALLOC_IN_PLACE_ONLY) == 0) {
      return move_out(handle, flags, block, size);
    }
    void* result = holds_lock() ? nullptr : resize_secure(find_heap(handle), flags, block, size);
    return result != nullptr ? result : fail_for_memory(flags);
  }
  Heap* heap = block != nullptr ? heap_to_guard(handle, flags) : nullptr;
  if (heap != nullptr) return reallocate_native(*heap, flags, block, size);
  known_blocks.forget(block);
  // Whatever the system's heap allocates to move the block must be its own.
  const Heap* known = find_heap_quickly(handle);
  const bool may_raise = (flags & HEAP_GENERATE_EXCEPTIONS) != 0 || known == nullptr || known->raises;
  const ScopedPlace scope(may_raise || is_nested() ? place.get() : kInSystem);
  return native.reallocate(handle, flags, block, size);
}

SIZE_T NTAPI size_of(HANDLE handle, ULONG flags, const void* block) {
  const Heap* heap = find_heap_quickly(handle);
  SIZE_T size = kNoSize;
  if (enter_quickly(heap, Heap::kLogged)) {
    size = secure_size(block);
    leave_quickly();
  } else if (heap != nullptr && !heap->is_locked() && !is_nested()) {
    size = known_blocks.size_of(*heap, block);
  }
  return size != kNoSize ? size : size_slowly(handle, flags, block);
}

ULONG NTAPI allocate_many(HANDLE handle, ULONG flags, SIZE_T size, ULONG count, void** blocks) {
  for (ULONG done = 0; done < count; ++done) {
    blocks[done] = allocate(handle, flags, size);
    if (blocks[done] == nullptr) return done;
  }
  return count;
}

ULONG NTAPI deallocate_many(HANDLE handle, ULONG flags, ULONG count, void** blocks) {
  for (ULONG done = 0; done < count; ++done) {
    if (deallocate(handle, flags, blocks[done]) == FALSE) return done;
  }
  return count;
}

// SecHeap's blocks answer like native ones that were allocated without room for a user value.
BOOL NTAPI get_user_info(HANDLE handle, ULONG flags, void* block, void** value, ULONG* user_flags) {
  const Origin origin = origin_of(handle, block);
  if (origin == Origin::kSystem) return native.get_user_info(handle, flags, block, value, user_flags);
  if (user_flags != nullptr) *user_flags = 0;
  if (origin == Origin::kNeither) fail_for_parameter();
  return origin == Origin::kSecure ? TRUE : FALSE;
}

BOOL NTAPI set_user_value(HANDLE handle, ULONG flags, void* block, void* value) {
  if (origin_of(handle, block) != Origin::kSystem) return FALSE;
  return native.set_user_value(handle, flags, block, value);
}

BOOL NTAPI set_user_flags(HANDLE handle, ULONG flags, void* block, ULONG clear, ULONG set) {
  if (origin_of(handle, block) != Origin::kSystem) return FALSE;
  known_blocks.forget(block);
  return native.set_user_flags(handle, flags, block, clear, set);
}

}  // namespace secheap::hook
