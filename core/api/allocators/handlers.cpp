// A handler serves what it plainly can. Any other call, and any block that is not SecHeap's, goes on to the
// allocator's own function, which sets errno, throws or aborts as it always has.
#include "api/allocators/handlers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "api/allocators/replacement.h"
#include "api/coverage.h"
#include "heap/front/heap.h"
#include "heap/front/parts.h"
#include "report/report.h"

namespace secheap::allocators {
namespace {

// The owner of malloc's blocks on Linux, and of the C interface on Windows.
constexpr Owner kOwner = 0;
constexpr size_t kNotLive = SIZE_MAX;
constexpr heap::Partitions& kPartitions = heap::process_heap.partitions;

constinit std::atomic<bool> is_exiting{false};

// One call of one row.
struct Call {
  AllocatorId id;
  const Signature& signature;
  void* original;
  Words words;

  [[nodiscard]] SECHEAP_INLINE uintptr_t pass_on() const { return call_function(original, signature, words); }
  [[nodiscard]] SECHEAP_INLINE Request request() const {
    return decode(signature, words, kAllocators[id].size_step);
  }
  [[nodiscard]] SECHEAP_INLINE bool passes_through() const {
    return allocators::passes_through[id].load(std::memory_order_relaxed);
  }
};

SECHEAP_INLINE void* obtain(const Request& request, heap::Partition* partition) {
  if (partition != nullptr) {
    return heap::allocate_in(
        *partition,
        {.size = request.size, .alignment = request.alignment, .owner = kOwner, .zeroed = request.is_zeroed});
  }
  if (request.alignment <= kMinAlignment)
    return request.is_zeroed ? heap::allocate_zeroed(request.size, kOwner)
                             : heap::allocate(request.size, kOwner);
  void* block = heap::allocate_aligned(request.size, request.alignment, kOwner);
  return block != nullptr && request.is_zeroed ? std::memset(block, 0, request.size) : block;
}

SECHEAP_INLINE void release(void* block) {
  if (!is_exiting.load(std::memory_order_relaxed)) heap::deallocate(block, kOwner);
}

// Calls the allocator's own function of that name, with the prefix if it has one. Zero if it has none.
uintptr_t call_original(AllocatorId id, std::string_view name, const Words& words) {
  for (size_t row = 0; row < row_count(kAllocators[id]); ++row) {
    const Signature& signature = row_of(kAllocators[id], row).signature;
    if (void* original = originals.value[id][row]; original != nullptr && name == signature.name)
      return call_function(original, signature, words);
  }
  return 0;
}

// For a pre-existing arena. The private allocator knows whether there is one of that name.
SECHEAP_NOINLINE void* adopt_arena(Call call, Request request) {
  void* theirs = pointer_to(call.pass_on());
  heap::Partition* partition =
      theirs != nullptr && request.arena != 0 ? kPartitions.open(request.arena) : nullptr;
  void* block = partition != nullptr ? obtain(request, partition) : nullptr;
  if (block == nullptr) return theirs;
  call_original(kFirefox, "free", {address_of(theirs)});
  return block;
}

SECHEAP_INLINE heap::Partition* partition_named(uintptr_t arena) {
  return arena == 0 ? nullptr : kPartitions.find(arena);
}

SECHEAP_INLINE uintptr_t allocate(const Call& call, const Request& request) {
  if (request.needs_original || call.passes_through()) [[unlikely]]
    return call.pass_on();
  heap::Partition* partition = partition_named(request.arena);
  if (call.signature.takes('r') && partition == nullptr) [[unlikely]]
    return address_of(adopt_arena(call, request));
  auto* block = static_cast<char*>(obtain(request, partition));
  if (block == nullptr) [[unlikely]]
    return call.pass_on();
  if (call.signature.takes('t')) {
    std::memcpy(block, request.text, request.text_length);
    block[request.text_length] = '\0';
  }
  if (!call.signature.takes('o')) return address_of(block);
  *static_cast<void**>(request.result) = block;
  return 0;
}

heap::Partition* partition_of(const void* block) {
  const heap::Region* region = heap::region_at(block);
  return region == nullptr ? nullptr : kPartitions.of(*region);
}

// Firefox stops a call that names another arena than the block's. True if that is a tolerated mistake.
bool tolerates_arena(const Request& request, Noticed noticed) {
  const Block block = heap::find(request.block);
  return block.is_live_at(request.block) && !heap::region_at(request.block)->has(heap::Region::kAliased) &&
         partition_of(request.block) != partition_named(request.arena) &&
         report({Kind::kWrongHeap, noticed, request.block, request.block, block.size, block.stacks,
                 "it belongs to another arena"});
}

void zero_growth(const Request& request, void* block, size_t old_size, size_t size) {
  if (request.is_zeroed && size > old_size)
    std::memset(static_cast<char*>(block) + old_size, 0, size - old_size);
}

void* move_into(void* to, const Request& request, size_t old_size) {
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): `to` may come from another allocator's call.
  std::memcpy(to, request.block, smaller(old_size, request.size));
  release(request.block);
  return to;
}

void* resize_own(const Request& request, heap::Partition* partition, size_t old_size) {
  if (request.alignment > kMinAlignment && old_size != kNotLive) {
    void* moved = obtain(request, partition);
    return moved == nullptr ? nullptr : move_into(moved, request, old_size);
  }
  void* block = partition != nullptr ? heap::reallocate_in(*partition, request.block, request.size, kOwner)
                                     : heap::reallocate(request.block, request.size, kOwner);
  if (block != nullptr) zero_growth(request, block, old_size, request.size);
  return block;
}

uintptr_t resize(Call call, const Request& request) {
  const Signature& signature = call.signature;
  if (request.size == 0 && !request.needs_original && kAllocators[call.id].frees_on_resize_to_zero &&
      !signature.has(kNeedsBlock)) {
    release(request.block);
    return 0;
  }
  const bool stays_live = signature.takes('r') && tolerates_arena(request, Noticed::kAtRealloc);
  heap::Partition* partition = partition_of(request.block);
  const size_t old_size = heap::size_of(request.block, kNotLive);
  if (stays_live) {
    void* copy = obtain(request, partition);
    return address_of(copy == nullptr ? copy
                                      : std::memcpy(copy, request.block, smaller(old_size, request.size)));
  }
  const bool moves_out = !signature.has(kNeedsBlock) && (request.needs_original || call.passes_through());
  if (!is_exiting && (!moves_out || old_size == kNotLive)) {
    if (void* block = resize_own(request, partition, old_size)) return address_of(block);
  }
  if (old_size == kNotLive || signature.has(kNeedsBlock)) return 0;
  call.words[signature.position_of('p')] = 0;
  if (void* theirs = pointer_to(call.pass_on())) return address_of(move_into(theirs, request, old_size));
  if (signature.has(kFreesOnFailure)) release(request.block);
  return 0;
}

uintptr_t resize_through(Call call, Request request) {
  auto* const pointer = static_cast<void**>(request.block);
  if (pointer == nullptr || !heap::owns(*pointer)) return call.pass_on();
  request.block = *pointer;
  const size_t old_size = heap::size_of(request.block, kNotLive);
  void* block = request.needs_original || is_exiting ? nullptr : resize_own(request, nullptr, old_size);
  if (block == nullptr) {
    call.words[0] = address_of(static_cast<void*>(&block));
    if (const auto error = static_cast<unsigned>(call.pass_on())) return error;
    move_into(block, request, old_size == kNotLive ? 0 : old_size);
  }
  *pointer = block;
  return 0;
}

// Returns the block's new size.
size_t resize_in_place(const Request& request, bool shrinks) {
  const size_t old_size = heap::size_of(request.block);
  if (is_exiting || (!shrinks && request.size <= old_size)) return old_size;
  for (const size_t size : {request.size + smaller(request.extra, SIZE_MAX - request.size), request.size}) {
    if (size > kLargestSize || !heap::resize_in_place(request.block, size, kOwner)) continue;
    zero_growth(request, request.block, old_size, size);
    return size;
  }
  return old_size;
}

uintptr_t describe(const Request& request) {
  enum Tag : int { kUnknown, kLive, kFreed };  // NOLINT(performance-enum-size): the layout is Firefox's.
  struct Description {
    Tag tag;
    void* start;
    size_t size;
  };
  const Block block = heap::find(request.block);
  const bool is_inside = address_of(request.block) - address_of(block.start) < block.size;
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): Firefox always gives room for it.
  *static_cast<Description*>(request.result) =
      is_inside ? Description{block.state == BlockState::kLive ? kLive : kFreed, block.start, block.size}
                : Description{};
  return 0;
}

size_t enclosing_size(const void* address) {
  const Block block = heap::find(address);
  const bool is_inside = address_of(address) - address_of(block.start) < block.size;
  return is_inside && block.state == BlockState::kLive ? block.size : 0;
}

// jemalloc names a control by a text, or by a list of numbers and its length.
bool is_control(const Call& call, const char* name) {
  if (call.signature.arity() != kMaxArguments) return std::string_view(pointer_to(call.words[0])) == name;
  size_t numbers[4] = {};
  size_t count = std::size(numbers);
  const uintptr_t error =
      call_original(call.id, "mallctlnametomib", {address_of(name), address_of(numbers), address_of(&count)});
  return static_cast<int>(error) == 0 && count == call.words[1] &&
         std::equal(numbers, numbers + count, pointer_to<const size_t>(call.words[0]));
}

// Some controls look blocks up in jemalloc's records, and fault on any other. They get a copy of the list,
// in which the copy, a block of jemalloc's, replaces each of SecHeap's.
SECHEAP_NOINLINE uintptr_t control(Call call) {
  constexpr const char* kTakeBlocks[] = {"arenas.lookup", "experimental.utilization.query",
                                         "experimental.utilization.batch_query"};
  if (!call.signature.takes('p')) return call.pass_on();
  const size_t at = call.signature.position_of('p');
  const size_t size = call.words[at + 1];
  const std::span blocks(pointer_to<void*>(call.words[at]), call.words[at] == 0 ? 0 : size / sizeof(void*));
  if (blocks.empty() ||
      std::ranges::none_of(kTakeBlocks, [&](const char* name) { return is_control(call, name); }))
    return call.pass_on();
  call.words[at] = call_original(call.id, "mallocx", {size});
  if (call.words[at] == 0) return EAGAIN;
  std::ranges::transform(blocks, pointer_to<uintptr_t>(call.words[at]),
                         [&](void* block) { return heap::owns(block) ? call.words[at] : address_of(block); });
  const uintptr_t result = call.pass_on();
  call_original(call.id, "dallocx", {call.words[at]});
  return result;
}

SECHEAP_INLINE bool is_ours(const Signature& signature, const void* block) {
  if (heap::page_map.find(block) == nullptr) return false;
  return !signature.has(kAnyOwner) || heap::size_of(block, kNotLive) != kNotLive ||
         heap::find(block).start == block;
}

SECHEAP_INLINE uintptr_t serve_block(const Call& call, const Request& request) {
  switch (call.signature.action) {
    case kRelease:
      if (!call.signature.takes('r') || !tolerates_arena(request, Noticed::kAtFree)) release(request.block);
      return 1;
    case kResize:
      return resize(call, request);
    case kResizeInPlace:
      return resize_in_place(request, true);
    case kExpand:
      return resize_in_place(request, false) >= request.size ? address_of(request.block) : 0;
    case kMeasure:
      return heap::size_of(request.block);
    case kMeasureEnclosing:
      return enclosing_size(request.block);
    case kDescribe:
      return describe(request);
    default:
      return call.signature.action == kOwn && heap::find(request.block).owner == kOwner ? 1 : 0;
  }
}

SECHEAP_INLINE uintptr_t serve(const Call& call) {
  const Request request = call.request();
  switch (call.signature.action) {
    case kAllocate:
      return allocate(call, request);
    case kResizeThrough:
      return resize_through(call, request);
    case kGoodSize:
      return request.size > kLargestSize ? call.pass_on() : request.size;
    case kControl:
      return control(call);
    case kOpenArena: {
      const uintptr_t arena = call.pass_on();
      if (arena != 0 && !is_exiting) kPartitions.open(arena);
      return arena;
    }
    case kCloseArena:
      if (!is_exiting) kPartitions.close(request.arena);
      return call.pass_on();
    case kSelectHeap:
      if (!passes_through[call.id].exchange(true))
        coverage::note_unserved_allocator(kAllocators[call.id].name, "the program picks its own heaps");
      return call.pass_on();
    default:
      if (is_ours(call.signature, request.block)) [[likely]]
        return serve_block(call, request);
      return call.signature.action == kResize && request.block == nullptr ? allocate(call, request)
                                                                          : call.pass_on();
  }
}

SECHEAP_NOINLINE uintptr_t serve_any(AllocatorId id, size_t row, const Words& words) {
  return serve({id, row_of(kAllocators[id], row).signature, originals.value[id][row], words});
}

template <size_t>
using Word = uintptr_t;

template <AllocatorId kId, size_t kRow, size_t... kPositions>
struct Handler {
  static constexpr const Signature& kSignature = row_of(kAllocators[kId], kRow).signature;

  static uintptr_t call(Word<kPositions>... words) {
    if constexpr (kSignature.has(kHot)) {
      return serve({kId, kSignature, originals.value[kId][kRow], {words...}});
    } else {
      return serve_any(kId, kRow, {words...});
    }
  }
  static uintptr_t SECHEAP_STDCALL call_and_pop(Word<kPositions>... words) { return call(words...); }

  static void* address() {
    if constexpr (kSignature.has(kStdcall)) {
      return reinterpret_cast<void*>(call_and_pop);
    } else {
      return reinterpret_cast<void*>(call);
    }
  }
};

template <AllocatorId kId, size_t kRow, size_t... kPositions>
void* handler_with(std::index_sequence<kPositions...> /*positions*/) {
  return Handler<kId, kRow, kPositions...>::address();
}

// A chain of tests, since a table of addresses would have to be relocated in every process.
template <AllocatorId kId, size_t... kRows>
void* handler_among(size_t row, std::index_sequence<kRows...> /*rows*/) {
  void* found = nullptr;
  ((found = row != kRows
                ? found
                : handler_with<kId, kRows>(
                      std::make_index_sequence<row_of(kAllocators[kId], kRows).signature.arity()>())),
   ...);
  return found;
}

template <AllocatorId kId>
void* handler_in(size_t row) {
  static_assert(row_count(kAllocators[kId]) <= kMaxRows);
  return handler_among<kId>(row, std::make_index_sequence<row_count(kAllocators[kId])>());
}

}  // namespace

void stop_serving() {
  is_exiting = true;
  for (std::atomic<bool>& flag : passes_through) flag = true;
}

void* handler_of(AllocatorId id, size_t row) {
  switch (id) {
    case kFirefox:
      return handler_in<kFirefox>(row);
    case kJemalloc:
      return handler_in<kJemalloc>(row);
    case kTcmalloc:
      return handler_in<kTcmalloc>(row);
    default:
      return handler_in<kMimalloc>(row);
  }
}

}  // namespace secheap::allocators
