#include "preload/system_heap.h"

#include <dlfcn.h>

#include <cerrno>

#include "heap/threads.h"
#include "preload/deep_binding.h"
#include "preload/glibc_chunk.h"
#include "preload/startup.h"
#include "report/departures.h"
#include "report/report.h"

extern "C" {
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_memalign(size_t, size_t);
void* __libc_realloc(void*, size_t);
void __libc_free(void*);
}

namespace secheap::preload {
namespace {

using heap::CacheLease;

// Set if the program is linked with another allocator, whose own functions may hand out blocks for free() to
// take.
struct LinkedAllocator {
  void (*free)(void*);
  void* (*realloc)(void*, size_t);
  size_t (*usable_size)(void*);
};

constinit os::Sealed<LinkedAllocator> linked{};

void release(void* /*heap*/, void* block) { __libc_free(block); }

bool can_go_alone(const void* block) {
  const GlibcChunk chunk(block);
  return chunk.is_mapped() || !chunk.follows_block_in_use();
}

SECHEAP_COLD bool drain() {
  const CacheLease cache(CacheLease::kToFree);
  return cache->native != nullptr && cache->native->drain();
}

template <class Allocate>
SECHEAP_INLINE void* counted(size_t size, Allocate allocate) {
  void* block = allocate();
  if (block == nullptr && size <= PTRDIFF_MAX && drain()) block = allocate();
  if (block != nullptr) CacheLease(CacheLease::kToAllocate)->counters->allocations.bump();
  return block;
}

enum class Origin : uint8_t { kGlibc, kLinked, kNowhere };

// A block that glibc maps alone starts two words into a page, and its header goes when it is released.
SECHEAP_INLINE bool was_unmapped(const void* block) {
  return address_of(block) % os::kPageSize == 16 && !is_readable(block);
}

SECHEAP_INLINE Origin origin_of(void* block) {
  // Where glibc serves everything, it is the likely source, and its own checks follow ours.
  if (mode() == Mode::kSystem && linked.value.free == nullptr && address_of(block) % 16 == 0 &&
      address_of(block) > os::kGranule && !was_unmapped(block) && GlibcChunk(block).is_plausible())
      [[likely]] {
    return Origin::kGlibc;
  }
  if (is_glibc_block(block)) return Origin::kGlibc;
  return linked.value.free != nullptr ? Origin::kLinked : Origin::kNowhere;
}

SECHEAP_COLD void report_stranger(void* pointer, Noticed noticed) {
  report(in_hindsight(
      {.kind = Kind::kInvalidFree,
       .noticed = noticed,
       .address = pointer,
       .note = "no heap knows it; it may be from another allocator in this process, as with RTLD_DEEPBIND"}));
}

SECHEAP_INLINE void hold(void* block) {
  const CacheLease cache(CacheLease::kToFree);
  if (cache->native == nullptr) [[unlikely]]
    cache->native = NativeQuarantine::create(release, nullptr, false, can_go_alone);
  cache->counters->frees.bump();
  if (cache->native == nullptr) [[unlikely]] {
    __libc_free(block);
  } else {
    cache->native->hold(block, GlibcChunk(block).usable_size());
  }
}

void* move(void* block, size_t size) {
  const size_t usable = GlibcChunk(block).usable_size();
  const bool freed = NativeQuarantine::holds(block);
  if (freed) report({Kind::kDoubleFree, Noticed::kAtRealloc, block, block, usable});
  // glibc shrinks in place.
  if (!freed && size <= usable) return size >= usable / 2 ? block : __libc_realloc(block, size);
  // glibc would often grow in place too, but cannot be asked for that alone. Some slack keeps a run of small
  // growths from copying the block each time.
  const size_t roomy = usable >= kKiB && size > usable ? larger(size, usable + usable / 2) : size;
  void* moved = system_allocate(roomy);
  if (moved == nullptr && roomy != size) moved = system_allocate(size);
  if (moved == nullptr) return nullptr;
  std::memcpy(moved, block, smaller(size, usable));
  if (!freed) hold(block);
  return moved;
}

}  // namespace

void resolve_system_heap() {
  void* next_free = dlsym(RTLD_NEXT, "free");
  if (next_free != nullptr && next_free != reinterpret_cast<void*>(__libc_free)) {
    linked.value = {reinterpret_cast<void (*)(void*)>(next_free),
                    reinterpret_cast<void* (*)(void*, size_t)>(dlsym(RTLD_NEXT, "realloc")),
                    reinterpret_cast<size_t (*)(void*)>(dlsym(RTLD_NEXT, "malloc_usable_size"))};
  }
  if (linked.value.free == nullptr && mode() != Mode::kExcluded && is_ours("free"))
    serve_deep_bound_plugins();
  linked.seal();
}

void* system_allocate(size_t size) {
  return counted(size, [size] { return __libc_malloc(size); });
}

void* system_allocate_zeroed(size_t size) {
  return counted(size, [size] { return __libc_calloc(1, size); });
}

void* system_allocate_aligned(size_t size, size_t alignment) {
  return counted(size, [=] { return __libc_memalign(alignment, size); });
}

void* system_reallocate(void* block, size_t size) {
  if (mode() == Mode::kExcluded) return __libc_realloc(block, size);
  switch (origin_of(block)) {
    case Origin::kGlibc:
      return move(block, size);
    case Origin::kLinked:
      return linked.value.realloc(block, size);
    case Origin::kNowhere:
      report_stranger(block, Noticed::kAtRealloc);
  }
  errno = ENOMEM;
  return nullptr;
}

void system_free(void* block) {
  if (mode() == Mode::kExcluded) {
    __libc_free(block);
    return;
  }
  switch (origin_of(block)) {
    case Origin::kGlibc:
      hold(block);
      break;
    case Origin::kLinked:
      linked.value.free(block);
      break;
    case Origin::kNowhere:
      report_stranger(block, Noticed::kAtFree);
  }
}

size_t system_usable_size(void* block) {
  switch (origin_of(block)) {
    case Origin::kGlibc:
      return NativeQuarantine::holds(block) ? 0 : GlibcChunk(block).usable_size();
    case Origin::kLinked:
      return linked.value.usable_size(block);
    case Origin::kNowhere:
      break;
  }
  return 0;
}

}  // namespace secheap::preload
