#include "heap/heap.h"

#include "heap/alias/aliases.h"
#include "heap/altered_pages.h"
#include "heap/bag_store.h"
#include "heap/diagnosis.h"
#include "heap/fast_path.h"
#include "heap/lifecycle.h"
#include "heap/lone_block.h"
#include "heap/resting.h"
#include "heap/slots.h"
#include "heap/spans.h"
#include "heap/warm_pages.h"
#include "report/departures.h"
#include "report/report.h"
#include "report/stacks.h"

namespace secheap::heap {
namespace {

constexpr size_t kSampleStackDepth = 16;
constexpr size_t kMostLeakedBytes = 16 * kMiB;

constinit std::atomic<size_t> leaked_bytes{0};

StackId stack_if(bool sampled) {
  const size_t depth = larger<size_t>(active_options().stack_depth, sampled ? kSampleStackDepth : 0);
  return depth == 0 ? 0 : record_stack(depth);
}

char* place(ThreadCache& cache, Request request) {
  if (alias::in_use() && fits_span(request)) {
    if (char* block = alias::allocate(cache, request)) return block;
  }
  if (request.sampled) {
    if (char* block = allocate_lone_block(request)) return block;
    request.sampled = false;
  }
  if (const size_t size_class = class_for(request); size_class < kClassCount)
    return allocate_slot(cache, size_class, request);
  if (fits_span(request)) return allocate_span(cache, request);
  char* block = allocate_lone_block(request);
  if (block != nullptr) {
    // The process grows, so idle memory of the other kinds makes way.
    purge_idle_bags(request.size);
    purge_free_spans(request.size);
    if (request.growing) drop_warm_pages(request.size);
  }
  return block;
}

char* try_to_serve(Request request) {
  const CacheLease cache;
  bool sample = false;
  request.draw = cache->draw(sample);
  request.sampled = sample && fits_span(request) && may_sample();
  request.allocated_at = stack_if(sample);
  char* block = place(*cache, request);
  if (block != nullptr) cache->counters->allocations.bump();
  if (cache->growth.has_grown()) rest_quiet_memory(*cache);
  return block;
}

char* serve(const Request& request) {
  char* block = try_to_serve(request);
  return block == nullptr && reclaim_for(request.size) ? try_to_serve(request) : block;
}

// The live block that a call may go on with. Its state is another if the pointer was a bad one.
struct Admitted {
  Region* region;
  Block block;
  bool suspect = false;

  explicit operator bool() const { return block.state == BlockState::kLive; }
};

Admitted admit(void* pointer, Owner owner, Noticed noticed) {
  Region* region = page_map.find(pointer);
  Block block = region == nullptr ? Block{} : region->find(pointer);
  if (!check_pointer(block, pointer, noticed) || region == nullptr) {
    if (block.start != pointer) block = {};
    return {region, block};
  }
  reopen_altered_pages(*region, block);
  if (block.owner != owner) {
    report({Kind::kWrongHeap, noticed, pointer, pointer, block.size, block.stacks,
            os::kIsWindows ? "it belongs to another heap" : "it came from another of malloc, new and new[]"});
  }
  return {region, block, !check_canaries(block, noticed) || block.reported};
}

void retire(const Admitted& admitted) {
  const Block& block = admitted.block;
  const bool leak =
      admitted.suspect && leaked_bytes.load(std::memory_order_relaxed) + block.room <= kMostLeakedBytes;
  if (leak) leaked_bytes.fetch_add(block.room, std::memory_order_relaxed);
  const StackId freed_at = stack_if(block.stacks.allocated != 0 && active_options().stack_depth == 0);
  if (block.size > kLargestSlotRequest) note_departure(block.start, block.size);
  renew_altered_pages(*admitted.region, block);
  const CacheLease cache;
  admitted.region->retire(*cache, block, {freed_at, leak});
  cache->counters->frees.bump();
}

// A freed block's pages may be closed, and a fault on them would be reported as a second mistake.
void recover_contents(const Block& freed, char* to, size_t size) {
  char* first = align_down(freed.start, os::kPageSize);
  if (os::unguard(first, static_cast<size_t>(align_up(freed.start + freed.size, os::kPageSize) - first)))
    std::memmove(to, freed.start, smaller(size, freed.size));
}

SECHEAP_NOINLINE void* reallocate_slowly(void* block, size_t size, Owner owner) {
  const Admitted old = admit(block, owner, Noticed::kAtRealloc);
  if (old.block.start == nullptr) return nullptr;
  if (old && !old.suspect && old.region->resize(old.block, size, false)) return block;

  const bool huge_growth = size > kLargestSpanRequest && size > old.block.size;
  Request request{.size = size, .owner = owner, .growing = huge_growth};
  if (huge_growth && old.block.size > kLargestSpanRequest)
    request.page_offset = (address_of(block) - 1) % os::kPageSize + 1;
  auto* moved = static_cast<char*>(huge_growth ? serve(request) : allocate(size, owner));
  if (moved == nullptr)
    return old && size <= old.block.size && old.region->resize(old.block, size, true) ? block : nullptr;

  if (!old) {
    // Audit mode: the block was freed, and the program expects its bytes.
    if (find(block).start == block) recover_contents(old.block, moved, size);
  } else {
    old.region->move_contents(old.block, moved, size);
    retire(old);
  }
  return moved;
}

}  // namespace

SECHEAP_NOINLINE void* allocate_slowly(size_t size, Owner owner) {
  return serve({.size = size, .owner = owner});
}

void* allocate(size_t size, Owner owner) { return allocate_or<allocate_slowly>(size, owner); }

SECHEAP_NOINLINE void* allocate_zeroed_slowly(size_t size, Owner owner) {
  return serve({.size = size, .owner = owner, .zeroed = true});
}

void* allocate_zeroed(size_t size, Owner owner) {
  return allocate_or<allocate_zeroed_slowly, true>(size, owner);
}

void* allocate_aligned(size_t size, size_t alignment, Owner owner) {
  return alignment <= kMinAlignment ? allocate(size, owner)
                                    : serve({.size = size, .alignment = alignment, .owner = owner});
}

SECHEAP_NOINLINE void deallocate_slowly(void* block, Owner owner) {
  if (const Admitted admitted = admit(block, owner, Noticed::kAtFree)) retire(admitted);
}

void deallocate(void* block, Owner owner) { deallocate_or<deallocate_slowly>(block, owner); }

void* reallocate(void* block, size_t size, Owner owner) {
  const ThreadCache* cache = own_cache();
  SoundSlot found;
  if (cache == nullptr || cache->path == Path::kSlowOnly || size > kLargestSlotRequest ||
      !found.find(block, owner))
    return reallocate_slowly(block, size, owner);
  const size_t old_size = size_in(found.word);
  if (!found.bag->suits(size, old_size)) {
    if (void* moved = allocate(size, owner)) {
      std::memcpy(moved, block, smaller(size, old_size));
      deallocate(block, owner);
      return moved;
    }
    if (size > old_size) return nullptr;
  }
  resize_slot(*found.record, static_cast<char*>(block), found.stride, size, owner);
  return block;
}

bool resize_in_place(void* block, size_t size, Owner owner) {
  const Admitted admitted = admit(block, owner, Noticed::kAtRealloc);
  return admitted && admitted.region->resize(admitted.block, size, true);
}

void deallocate_all(Owner owner) {
  // The walk is a step ahead, because freeing a block may take its region away.
  for (Block block = next_block(owner, nullptr); block.state == BlockState::kLive;) {
    const Block next = next_block(owner, block.start);
    deallocate(block.start, owner);
    block = next;
  }
}

size_t size_of(const void* block, size_t otherwise) {
  if (const Region* region = page_map.find(block); region != nullptr && region->is_bag()) [[likely]] {
    const Bag& bag = *static_cast<const Bag*>(region);
    const auto [index, offset] = bag.position_of(block);
    const uint32_t word = bag.record(index).word.load(std::memory_order_acquire);
    return offset == 0 && (word & kLiveBit) != 0 ? size_in(word) : otherwise;
  }
  const Block found = find(block);
  return found.is_live_at(block) ? found.size : otherwise;
}

bool is_intact(const void* block) {
  const Block found = find(block);
  return found.is_live_at(block) && (active_options().canaries == 0 || Canary(found).is_whole());
}

}  // namespace secheap::heap
