#include "routing/native_blocks.h"

#include <span>

#include "report/recent_frees.h"
#include "report/report.h"
#include "report/status.h"
#include "routing/blocks.h"
#include "routing/known_blocks.h"
#include "routing/ownership.h"
#include "routing/place.h"
#include "routing/protection.h"

namespace secheap::hook {
namespace {

// A heap that raises exceptions would unwind past the scope, and leave the thread nested for ever.
SECHEAP_INLINE uintptr_t place_for(const Heap& heap) { return heap.raises ? kInProgram : kInSystem; }

void release(void* handle, void* block) {
  const ScopedPlace scope(kInSystem);
  native.free(handle, 0, block);
}

SECHEAP_COLD NativeQuarantine* make_quarantine(Heap& heap) {
  // Always shared: the check at exit may come from any thread.
  NativeQuarantine* made = NativeQuarantine::create(release, heap.native_handle(), true);
  NativeQuarantine* first = nullptr;
  if (made == nullptr || heap.quarantine.compare_exchange_strong(first, made)) return made;
  NativeQuarantine::destroy(made);
  return first;
}

SECHEAP_INLINE void hold(Heap& heap, ULONG flags, void* block, size_t size, bool is_known) {
  known_blocks.forget(block);
  counters(0).frees.bump_shared();
  const HeapCall call(&heap, flags);
  NativeQuarantine* quarantine = heap.quarantine.load(std::memory_order_acquire);
  if (quarantine == nullptr) quarantine = make_quarantine(heap);
  // The quarantine wipes its blocks.
  if (quarantine != nullptr && (size < os::kPageSize || is_writable(block, size))) {
    quarantine->hold(block, size, is_known);
  } else {
    release(heap.native_handle(), block);
  }
}

// The free is wrong either way, so a heap's own word is good enough to name the mistake.
SECHEAP_COLD HANDLE likely_owner(const void* block) {
  HANDLE others[64];
  for (HANDLE other : std::span(others, list_serialized_heaps(others, ARRAYSIZE(others)))) {
    if (native.validate(other, 0, block) != 0) return other;
  }
  return nullptr;
}

SECHEAP_COLD void report_invalid(const void* block, Noticed noticed, HANDLE owner) {
  Violation violation{Kind::kInvalidFree, noticed, block};
  if (owner != nullptr) violation = {Kind::kWrongHeap, noticed, block, block, native.size(owner, 0, block)};
  report(in_hindsight(violation));
  fail_for_parameter();
}

// Reports a block that its heap does not know, and then returns kNoSize.
SECHEAP_NOINLINE SIZE_T validated_size(const Heap& heap, ULONG flags, const void* block, Noticed noticed) {
  const ScopedPlace scope(kInSystem);
  HANDLE handle = heap.native_handle();
  flags &= HEAP_NO_SERIALIZE;
  const SIZE_T size =
      native.validate(handle, flags, block) != 0 ? native.size(handle, flags, block) : kNoSize;
  HANDLE other = size != kNoSize ? other_owner(heap, block) : likely_owner(block);
  if (size != kNoSize && other == nullptr) return size;
  report_invalid(block, noticed, other);
  return kNoSize;
}

SECHEAP_INLINE void* try_allocate(const Heap& heap, ULONG flags, SIZE_T size) {
  const ScopedPlace scope(place_for(heap));
  return native.allocate(heap.native_handle(), flags & ~HEAP_GENERATE_EXCEPTIONS, size);
}

SECHEAP_INLINE void* reuse(const Heap& heap, ULONG flags, SIZE_T size) {
  NativeQuarantine* quarantine = heap.quarantine.load(std::memory_order_acquire);
  if (quarantine == nullptr || (flags & ~kPlainFlags) != 0) return nullptr;
  const HeapCall call(&heap, flags);
  return quarantine->reuse(size);
}

SECHEAP_COLD void* drain_and_allocate(Heap& heap, ULONG flags, SIZE_T size, DWORD last_error) {
  NativeQuarantine* quarantine = heap.quarantine.load(std::memory_order_acquire);
  if (quarantine == nullptr || !quarantine->drain()) return nullptr;
  SetLastError(last_error);
  return try_allocate(heap, flags, size);
}

SECHEAP_INLINE void note(const Heap& heap, ULONG flags, const void* block, SIZE_T size) {
  known_blocks.remember(heap, block, (flags & kUserFlags) == 0 ? size : kNoSize);
}

// What GlobalAlloc and LocalAlloc keep with a block, and what must move with it.
struct UserInfo {
  void* value = nullptr;
  ULONG flags = 0;
};

UserInfo user_info_of(const Heap& heap, ULONG flags, void* block) {
  const ScopedPlace scope(kInSystem);
  UserInfo info;
  native.get_user_info(heap.native_handle(), flags & HEAP_NO_SERIALIZE, block, &info.value, &info.flags);
  if (info.value != nullptr) info.flags |= kUserValueFlag;
  return info;
}

bool resize_in_place(const Heap& heap, ULONG flags, void* block, SIZE_T size) {
  const ScopedPlace scope(place_for(heap));
  flags = (flags | HEAP_REALLOC_IN_PLACE_ONLY) & ~HEAP_GENERATE_EXCEPTIONS;
  if (native.reallocate(heap.native_handle(), flags, block, size) == nullptr) return false;
  note(heap, flags, block, size);
  return true;
}

SECHEAP_INLINE DWORD last_error() {
  constexpr size_t kOffsetInTeb = 13 * sizeof(void*);
  return static_cast<DWORD>(os::read_teb(kOffsetInTeb));
}

}  // namespace

void* allocate_native(Heap& heap, ULONG flags, SIZE_T size) {
  const DWORD error = last_error();
  void* block = reuse(heap, flags, size);
  if (block == nullptr) block = try_allocate(heap, flags, size);
  if (block == nullptr) [[unlikely]] {
    block = drain_and_allocate(heap, flags, size, error);
    if (block == nullptr) return fail_for_memory(flags);
  }
  note(heap, flags, block, size);
  counters(0).allocations.bump_shared();
  return block;
}

bool free_native(Heap& heap, ULONG flags, void* block) {
  SIZE_T size = known_blocks.size_of(heap, block);
  const bool is_known = size != kNoSize;
  if (!is_known) size = validated_size(heap, flags, block, Noticed::kAtFree);
  if (size == kNoSize) return false;
  hold(heap, flags, block, size, is_known);
  return true;
}

// The system's heap is never left to move a block, since it would free the old one at once.
void* reallocate_native(Heap& heap, ULONG flags, void* block, SIZE_T size) {
  SIZE_T old_size = known_blocks.size_of(heap, block);
  const bool is_known = old_size != kNoSize;
  UserInfo user;
  if (!is_known) {
    old_size = validated_size(heap, flags, block, Noticed::kAtRealloc);
    if (old_size == kNoSize) return nullptr;
    if (NativeQuarantine::holds(block)) {
      report({Kind::kDoubleFree, Noticed::kAtRealloc, block, block, old_size});
      fail_for_parameter();
      return nullptr;
    }
    user = user_info_of(heap, flags, block);
  }
  flags |= user.flags;

  const bool must_stay = (flags & HEAP_REALLOC_IN_PLACE_ONLY) != 0;
  const bool can_be_served = heap.treatment == Treatment::kServed && (flags & ~kPlainFlags) == 0;
  if (must_stay || !(can_be_served || heap.raises)) {
    const DWORD error = last_error();
    if (resize_in_place(heap, flags, block, size)) return block;
    if (must_stay) return fail_for_memory(flags);
    SetLastError(error);
  }

  void* moved = allocate(heap.native_handle(), flags, size);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, smaller(size, old_size));
  if (user.value != nullptr) {
    native.set_user_value(heap.native_handle(), flags & HEAP_NO_SERIALIZE, moved, user.value);
  }
  hold(heap, flags, block, old_size, is_known);
  return moved;
}

}  // namespace secheap::hook
