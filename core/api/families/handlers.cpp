// A handler serves what it plainly can. Any other call, and any block that is not SecHeap's, goes on to the
// allocator's own function. So that one sets errno, throws or aborts as it always has.
#include "api/families/handlers.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "api/coverage.h"
#include "api/families/call.h"
#include "heap/front/heap.h"
#include "heap/front/parts.h"
#include "report/report.h"

namespace secheap::families {
namespace {

// That of malloc on Linux, and of the C interface on Windows.
constexpr Owner kOwner = 0;
constexpr size_t kNotLive = SIZE_MAX;
constexpr heap::Partitions& kPartitions = heap::process_heap.partitions;

constinit std::atomic<bool> is_over{false};

// One call of one row.
struct Served {
  FamilyIndex family;
  const Entry& entry;
  void* original;
  Words words;

  [[nodiscard]] SECHEAP_INLINE uintptr_t pass_on() const { return call_function(original, entry, words); }
  [[nodiscard]] SECHEAP_INLINE Call call() const { return decode(entry, words, kFamilies[family].grain); }
  [[nodiscard]] SECHEAP_INLINE bool has_yielded() const {
    return families::has_yielded[family].load(std::memory_order_relaxed);
  }
};

SECHEAP_INLINE void* obtain(const Call& call, heap::Partition* partition) {
  if (partition != nullptr) {
    return heap::allocate_in(
        *partition,
        {.size = call.size, .alignment = call.alignment, .owner = kOwner, .zeroed = call.is_zeroed});
  }
  if (call.alignment <= kMinAlignment)
    return call.is_zeroed ? heap::allocate_zeroed(call.size, kOwner) : heap::allocate(call.size, kOwner);
  void* block = heap::allocate_aligned(call.size, call.alignment, kOwner);
  return block != nullptr && call.is_zeroed ? std::memset(block, 0, call.size) : block;
}

SECHEAP_INLINE void release(void* block) {
  if (!is_over.load(std::memory_order_relaxed)) heap::deallocate(block, kOwner);
}

// Calls the allocator's own function of that name, with the prefix if it has one. Zero if it has none.
uintptr_t call_original(FamilyIndex family, std::string_view name, const Words& words) {
  for (size_t row = 0; row < row_count(kFamilies[family]); ++row) {
    const Entry& entry = row_of(kFamilies[family], row).entry;
    if (void* original = originals.value[family][row]; original != nullptr && name == entry.name)
      return call_function(original, entry, words);
  }
  return 0;
}

// An arena that is older than the handlers. Its own allocator knows whether there is one of that name.
SECHEAP_NOINLINE void* adopt_arena(Served served, Call call) {
  void* theirs = pointer_to(served.pass_on());
  heap::Partition* partition = theirs != nullptr && call.arena != 0 ? kPartitions.open(call.arena) : nullptr;
  void* block = partition != nullptr ? obtain(call, partition) : nullptr;
  if (block == nullptr) return theirs;
  call_original(kFirefoxFamily, "free", {address_of(theirs)});
  return block;
}

SECHEAP_INLINE heap::Partition* partition_named(uintptr_t arena) {
  return arena == 0 ? nullptr : kPartitions.find(arena);
}

SECHEAP_INLINE uintptr_t allocate(const Served& served, const Call& call) {
  if (call.is_unusual || served.has_yielded()) [[unlikely]]
    return served.pass_on();
  heap::Partition* partition = partition_named(call.arena);
  if (served.entry.takes('r') && partition == nullptr) [[unlikely]]
    return address_of(adopt_arena(served, call));
  auto* block = static_cast<char*>(obtain(call, partition));
  if (block == nullptr) [[unlikely]]
    return served.pass_on();
  if (served.entry.takes('t')) {
    std::memcpy(block, call.text, call.text_length);
    block[call.text_length] = '\0';
  }
  if (!served.entry.takes('o')) return address_of(block);
  *static_cast<void**>(call.result) = block;
  return 0;
}

heap::Partition* partition_of(const void* block) {
  const heap::Region* region = heap::region_at(block);
  return region == nullptr ? nullptr : kPartitions.of(*region);
}

// Firefox stops a call that names another arena than the block's. True if that is a tolerated mistake.
bool tolerates_arena(const Call& call, Noticed noticed) {
  const Block block = heap::find(call.block);
  return block.is_live_at(call.block) && !heap::region_at(call.block)->has(heap::Region::kAliased) &&
         partition_of(call.block) != partition_named(call.arena) &&
         report({Kind::kWrongHeap, noticed, call.block, call.block, block.size, block.stacks,
                 "it belongs to another arena"});
}

void zero_growth(const Call& call, void* block, size_t old_size, size_t size) {
  if (call.is_zeroed && size > old_size)
    std::memset(static_cast<char*>(block) + old_size, 0, size - old_size);
}

void* take_over(void* to, const Call& call, size_t old_size) {
  // NOLINTNEXTLINE(clang-analyzer-core.NonNullParamChecker): `to` may come from another allocator's call.
  std::memcpy(to, call.block, smaller(old_size, call.size));
  release(call.block);
  return to;
}

void* resize_own(const Call& call, heap::Partition* partition, size_t old_size) {
  if (call.alignment > kMinAlignment && old_size != kNotLive) {
    void* moved = obtain(call, partition);
    return moved == nullptr ? nullptr : take_over(moved, call, old_size);
  }
  void* block = partition != nullptr ? heap::reallocate_in(*partition, call.block, call.size, kOwner)
                                     : heap::reallocate(call.block, call.size, kOwner);
  if (block != nullptr) zero_growth(call, block, old_size, call.size);
  return block;
}

uintptr_t resize(Served served, const Call& call) {
  const Entry& entry = served.entry;
  if (call.size == 0 && !call.is_unusual && kFamilies[served.family].frees_on_resize_to_zero &&
      !entry.has(kNeedsBlock)) {
    release(call.block);
    return 0;
  }
  const bool stays_live = entry.takes('r') && tolerates_arena(call, Noticed::kAtRealloc);
  heap::Partition* partition = partition_of(call.block);
  const size_t old_size = heap::size_of(call.block, kNotLive);
  if (stays_live) {
    void* copy = obtain(call, partition);
    return address_of(copy == nullptr ? copy : std::memcpy(copy, call.block, smaller(old_size, call.size)));
  }
  const bool moves_out = !entry.has(kNeedsBlock) && (call.is_unusual || served.has_yielded());
  if (!is_over && (!moves_out || old_size == kNotLive)) {
    if (void* block = resize_own(call, partition, old_size)) return address_of(block);
  }
  if (old_size == kNotLive || entry.has(kNeedsBlock)) return 0;
  served.words[entry.place_of('p')] = 0;
  if (void* theirs = pointer_to(served.pass_on())) return address_of(take_over(theirs, call, old_size));
  if (entry.has(kFreesOnFailure)) release(call.block);
  return 0;
}

uintptr_t resize_through(Served served, Call call) {
  auto* const place = static_cast<void**>(call.block);
  if (place == nullptr || !heap::owns(*place)) return served.pass_on();
  call.block = *place;
  const size_t old_size = heap::size_of(call.block, kNotLive);
  void* block = call.is_unusual || is_over ? nullptr : resize_own(call, nullptr, old_size);
  if (block == nullptr) {
    served.words[0] = address_of(static_cast<void*>(&block));
    if (const auto error = static_cast<unsigned>(served.pass_on())) return error;
    take_over(block, call, old_size == kNotLive ? 0 : old_size);
  }
  *place = block;
  return 0;
}

// Returns the size that it then has.
size_t resize_in_place(const Call& call, bool shrinks) {
  const size_t old_size = heap::size_of(call.block);
  if (is_over || (!shrinks && call.size <= old_size)) return old_size;
  for (const size_t size : {call.size + smaller(call.extra, SIZE_MAX - call.size), call.size}) {
    if (size > kLargestSize || !heap::resize_in_place(call.block, size, kOwner)) continue;
    zero_growth(call, call.block, old_size, size);
    return size;
  }
  return old_size;
}

uintptr_t describe(const Call& call) {
  enum Tag : int { kUnknown, kLive, kFreed };  // NOLINT(performance-enum-size): the layout is Firefox's.
  struct Description {
    Tag tag;
    void* start;
    size_t size;
  };
  const Block block = heap::find(call.block);
  const bool is_inside = address_of(call.block) - address_of(block.start) < block.size;
  // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): Firefox always gives a place for it.
  *static_cast<Description*>(call.result) =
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
bool is_control(const Served& served, const char* name) {
  if (served.entry.arity() != kMostArguments) return std::string_view(pointer_to(served.words[0])) == name;
  size_t numbers[4] = {};
  size_t count = std::size(numbers);
  const uintptr_t error = call_original(served.family, "mallctlnametomib",
                                        {address_of(name), address_of(numbers), address_of(&count)});
  return static_cast<int>(error) == 0 && count == served.words[1] &&
         std::equal(numbers, numbers + count, pointer_to<const size_t>(served.words[0]));
}

// These controls look blocks up in jemalloc's records, and fault on any other. They get a copy of the list,
// in which the copy, a block of jemalloc's, stands in for each of SecHeap's.
SECHEAP_NOINLINE uintptr_t control(Served served) {
  constexpr const char* kTakeBlocks[] = {"arenas.lookup", "experimental.utilization.query",
                                         "experimental.utilization.batch_query"};
  if (!served.entry.takes('p')) return served.pass_on();
  const size_t at = served.entry.place_of('p');
  const size_t size = served.words[at + 1];
  const std::span blocks(pointer_to<void*>(served.words[at]),
                         served.words[at] == 0 ? 0 : size / sizeof(void*));
  if (blocks.empty() ||
      std::ranges::none_of(kTakeBlocks, [&](const char* name) { return is_control(served, name); }))
    return served.pass_on();
  served.words[at] = call_original(served.family, "mallocx", {size});
  if (served.words[at] == 0) return EAGAIN;
  std::ranges::transform(blocks, pointer_to<uintptr_t>(served.words[at]), [&](void* block) {
    return heap::owns(block) ? served.words[at] : address_of(block);
  });
  const uintptr_t result = served.pass_on();
  call_original(served.family, "dallocx", {served.words[at]});
  return result;
}

SECHEAP_INLINE bool is_ours(const Entry& entry, const void* block) {
  if (heap::page_map.find(block) == nullptr) return false;
  return !entry.has(kAnyOwner) || heap::size_of(block, kNotLive) != kNotLive ||
         heap::find(block).start == block;
}

SECHEAP_INLINE uintptr_t serve_block(const Served& served, const Call& call) {
  switch (served.entry.action) {
    case kRelease:
      if (!served.entry.takes('r') || !tolerates_arena(call, Noticed::kAtFree)) release(call.block);
      return 1;
    case kResize:
      return resize(served, call);
    case kResizeInPlace:
      return resize_in_place(call, true);
    case kExpand:
      return resize_in_place(call, false) >= call.size ? address_of(call.block) : 0;
    case kMeasure:
      return heap::size_of(call.block);
    case kMeasureEnclosing:
      return enclosing_size(call.block);
    case kDescribe:
      return describe(call);
    default:
      return served.entry.action == kOwn && heap::find(call.block).owner == kOwner ? 1 : 0;
  }
}

SECHEAP_INLINE uintptr_t serve(const Served& served) {
  const Call call = served.call();
  switch (served.entry.action) {
    case kAllocate:
      return allocate(served, call);
    case kResizeThrough:
      return resize_through(served, call);
    case kGoodSize:
      return call.size > kLargestSize ? served.pass_on() : call.size;
    case kControl:
      return control(served);
    case kOpenArena: {
      const uintptr_t arena = served.pass_on();
      if (arena != 0 && !is_over) kPartitions.open(arena);
      return arena;
    }
    case kCloseArena:
      if (!is_over) kPartitions.close(call.arena);
      return served.pass_on();
    case kYield:
      if (!has_yielded[served.family].exchange(true))
        coverage::note_unserved_allocator(kFamilies[served.family].name, "the program picks its own heaps");
      return served.pass_on();
    default:
      if (is_ours(served.entry, call.block)) [[likely]]
        return serve_block(served, call);
      return served.entry.action == kResize && call.block == nullptr ? allocate(served, call)
                                                                     : served.pass_on();
  }
}

SECHEAP_NOINLINE uintptr_t serve_any(FamilyIndex family, size_t row, const Words& words) {
  return serve({family, row_of(kFamilies[family], row).entry, originals.value[family][row], words});
}

template <size_t>
using Word = uintptr_t;

template <FamilyIndex kFamily, size_t kRow, size_t... kPlaces>
struct Handler {
  static constexpr const Entry& kEntry = row_of(kFamilies[kFamily], kRow).entry;

  static uintptr_t call(Word<kPlaces>... words) {
    if constexpr (kEntry.has(kHot)) {
      return serve({kFamily, kEntry, originals.value[kFamily][kRow], {words...}});
    } else {
      return serve_any(kFamily, kRow, {words...});
    }
  }
  static uintptr_t SECHEAP_STDCALL call_and_pop(Word<kPlaces>... words) { return call(words...); }

  static void* address() {
    if constexpr (kEntry.has(kStdcall)) {
      return reinterpret_cast<void*>(call_and_pop);
    } else {
      return reinterpret_cast<void*>(call);
    }
  }
};

template <FamilyIndex kFamily, size_t kRow, size_t... kPlaces>
void* handler_with(std::index_sequence<kPlaces...> /*places*/) {
  return Handler<kFamily, kRow, kPlaces...>::address();
}

// A chain of tests, since a table of addresses would have to be relocated in every process.
template <FamilyIndex kFamily, size_t... kRows>
void* handler_among(size_t row, std::index_sequence<kRows...> /*rows*/) {
  void* found = nullptr;
  ((found = row != kRows ? found
                         : handler_with<kFamily, kRows>(
                               std::make_index_sequence<row_of(kFamilies[kFamily], kRows).entry.arity()>())),
   ...);
  return found;
}

template <FamilyIndex kFamily>
void* handler_in(size_t row) {
  static_assert(row_count(kFamilies[kFamily]) <= kMostRows);
  return handler_among<kFamily>(row, std::make_index_sequence<row_count(kFamilies[kFamily])>());
}

}  // namespace

void stand_down() {
  is_over = true;
  for (std::atomic<bool>& flag : has_yielded) flag = true;
}

void* handler_of(FamilyIndex family, size_t row) {
  switch (family) {
    case kFirefoxFamily:
      return handler_in<kFirefoxFamily>(row);
    case kJemallocFamily:
      return handler_in<kJemallocFamily>(row);
    case kTcmallocFamily:
      return handler_in<kTcmallocFamily>(row);
    default:
      return handler_in<kMimallocFamily>(row);
  }
}

}  // namespace secheap::families
