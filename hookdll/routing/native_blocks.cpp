#include "routing/native_blocks.h"

#include <span>

#include "heap/front/poisoned_pointer.h"
#include "hooks.h"
#include "report/report.h"
#include "report/status.h"
#include "routing/call_state.h"

namespace secheap::hook {
namespace {

// Granules in which a heap's blocks have lately passed, which saves two system calls for their neighbours. A
// stale entry can only let a block pass.
constinit std::atomic<uintptr_t> passed[1024] = {};

// The heap whose first or later segment is the block's reservation.
HANDLE owner_of_reservation(const void* block) {
  MEMORY_BASIC_INFORMATION region;
  HeapHeader header;
  if (VirtualQuery(block, &region, sizeof region) == 0 || !os::read_safely(region.AllocationBase, header) ||
      header.signature != HeapHeader::kNtHeap) {
    return nullptr;
  }
  if (find_heap_quickly(region.AllocationBase) != nullptr) return region.AllocationBase;
  return find_heap_quickly(header.heap) != nullptr ? header.heap : nullptr;
}

// The heap that the block is known to belong to, or null if nothing speaks against `heap`. RtlValidateHeap
// does not tell: of a low-fragmentation or a segment heap's block it may check only the header, whichever
// heap is asked.
HANDLE other_owner(const Heap& heap, const void* block) {
  if (const uint32_t serial = known_blocks.serial_of(block); serial != 0 && serial != heap.serial) {
    HANDLE owner = nullptr;
    for_each_heap([&](const Heap& other) {
      if (other.serial == serial) owner = other.native_handle();
    });
    if (owner != nullptr) return owner;
  }
  // Another kind of heap, such as the verifier's, may keep its blocks in an ordinary one.
  if (static_cast<const HeapHeader*>(heap.native_handle())->signature != HeapHeader::kNtHeap) return nullptr;
  const uintptr_t granule = address_of(block) / os::kGranule;
  const uintptr_t key = granule * os::kGranule + heap.serial % os::kGranule;
  std::atomic<uintptr_t>& entry = passed[granule % std::size(passed)];
  if (entry.load(std::memory_order_relaxed) == key) return nullptr;

  const os::KeepLastError keep;
  HANDLE owner = owner_of_reservation(block);
  if (owner != nullptr && owner != heap.native_handle()) return owner;
  entry.store(key, std::memory_order_relaxed);
  return nullptr;
}

// A heap that raises exceptions would unwind past the scope, and leave the thread nested for ever.
SECHEAP_INLINE uintptr_t call_state_for(const Heap& heap) { return heap.raises ? kInProgram : kInSystem; }

void release(void* handle, void* block) {
  const ScopedCallState scope(kInSystem);
  native.deallocate(handle, 0, block);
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
  size_t count = 0;
  for_each_heap([&](const Heap& heap) {
    if (heap.serialized && count < std::size(others)) others[count++] = heap.native_handle();
  });
  for (HANDLE other : std::span(others, count)) {
    if (native.validate_heap(other, 0, block) != 0) return other;
  }
  return nullptr;
}

SECHEAP_COLD void report_invalid(const void* block, Noticed noticed, HANDLE owner) {
  Violation violation{Kind::kInvalidFree, noticed, block};
  if (owner != nullptr)
    violation = {Kind::kWrongHeap, noticed, block, block, native.size_of(owner, 0, block)};
  report(refine_invalid_free(violation));
  fail_for_parameter();
}

// Reports a block that its heap does not know, and then returns kNoSize.
SECHEAP_NOINLINE SIZE_T validated_size(const Heap& heap, ULONG flags, const void* block, Noticed noticed) {
  const ScopedCallState scope(kInSystem);
  if (secheap::heap::report_if_poisoned(block, noticed)) return kNoSize;
  HANDLE handle = heap.native_handle();
  flags &= HEAP_NO_SERIALIZE;
  const SIZE_T size =
      native.validate_heap(handle, flags, block) != 0 ? native.size_of(handle, flags, block) : kNoSize;
  HANDLE other = size != kNoSize ? other_owner(heap, block) : likely_owner(block);
  if (size != kNoSize && other == nullptr) return size;
  report_invalid(block, noticed, other);
  return kNoSize;
}

SECHEAP_INLINE void* try_allocate(const Heap& heap, ULONG flags, SIZE_T size) {
  const ScopedCallState scope(call_state_for(heap));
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
  const ScopedCallState scope(kInSystem);
  UserInfo info;
  native.get_user_info(heap.native_handle(), flags & HEAP_NO_SERIALIZE, block, &info.value, &info.flags);
  if (info.value != nullptr) info.flags |= kUserValueFlag;
  return info;
}

bool resize_in_place(const Heap& heap, ULONG flags, void* block, SIZE_T size) {
  const ScopedCallState scope(call_state_for(heap));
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
  const bool can_be_served = heap.policy == Policy::kServed && (flags & ~kPlainFlags) == 0;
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
