// Stands in for Firefox's allocator, with the same exports. It never uses memory twice, and checks nothing.
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#ifdef _WIN32
#define EXPORT extern "C" __declspec(dllexport)
// The C runtime's headers declare these, so mozglue.def gives them their names.
#define STANDARD(name) own_##name
#else
#define EXPORT extern "C" __attribute__((visibility("default")))
#define STANDARD(name) name
#endif

namespace {

alignas(4096) char memory[64 << 20];
std::atomic<size_t> used{0};
std::atomic<uintptr_t> arenas{0};
std::atomic<int> frees{0};

size_t& size_of(void* block) { return static_cast<size_t*>(block)[-1]; }

void* take(size_t size, size_t alignment) {
  if (size > sizeof memory) return nullptr;
  const size_t room = size + alignment + 32;
  const size_t start = used.fetch_add(room);
  if (start + room > sizeof memory) return nullptr;
  char* block = memory + (start + 15 + alignment) / alignment * alignment;
  size_of(block) = size;
  return block;
}

void give(void* block) {
  if (block == nullptr) return;
  if (block < memory || block >= memory + sizeof memory) std::abort();
  ++frees;
}

void* move(void* block, size_t size) {
  void* moved = take(size, 16);
  if (moved != nullptr && block != nullptr) {
    std::memcpy(moved, block, size < size_of(block) ? size : size_of(block));
    give(block);
  }
  return moved;
}

void* take_many(size_t count, size_t size) {
  return size != 0 && count > SIZE_MAX / size ? nullptr : take(count * size, 16);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name)
EXPORT void* STANDARD(malloc)(size_t size) noexcept { return take(size, 16); }
EXPORT void* STANDARD(calloc)(size_t count, size_t size) noexcept { return take_many(count, size); }
EXPORT void* STANDARD(realloc)(void* block, size_t size) noexcept { return move(block, size); }
EXPORT void STANDARD(free)(void* block) noexcept { give(block); }
EXPORT void* memalign(size_t alignment, size_t size) { return take(size, alignment); }
EXPORT size_t malloc_usable_size(void* block) { return block == nullptr ? 0 : size_of(block); }
EXPORT size_t malloc_good_size(size_t size) { return (size + 15) / 16 * 16; }
EXPORT void* moz_xmalloc(size_t size) {
  void* block = STANDARD(malloc)(size);
  if (block == nullptr) std::_Exit(77);
  return block;
}
EXPORT uintptr_t moz_create_arena_with_params(void* /*parameters*/) { return ++arenas * 0x9E3779B1; }
EXPORT void moz_dispose_arena(uintptr_t /*arena*/) {}
EXPORT void* moz_arena_malloc(uintptr_t /*arena*/, size_t size) { return take(size, 16); }
EXPORT void* moz_arena_calloc(uintptr_t /*arena*/, size_t count, size_t size) {
  return take_many(count, size);
}
EXPORT void* moz_arena_memalign(uintptr_t /*arena*/, size_t alignment, size_t size) {
  return take(size, alignment);
}
EXPORT void moz_arena_free(uintptr_t /*arena*/, void* block) { give(block); }
EXPORT void jemalloc_ptr_info(const void* /*address*/, int* tag) { *tag = 0; }
#ifndef SECHEAP_LACKING
EXPORT void* moz_arena_realloc(uintptr_t /*arena*/, void* block, size_t size) { return move(block, size); }
#endif
#ifdef SECHEAP_UNKNOWN
EXPORT void moz_arena_free_sized(uintptr_t /*arena*/, void* block, size_t /*size*/) { give(block); }
#endif

// These are the test's own.
EXPORT void* stand_in_block(size_t size) { return take(size, 16); }
EXPORT uintptr_t stand_in_arena() { return ++arenas * 0x9E3779B1; }
EXPORT bool stand_in_owns(const void* block) { return block >= memory && block < memory + sizeof memory; }
EXPORT int stand_in_frees() { return frees; }
// NOLINTEND(readability-identifier-naming, bugprone-reserved-identifier,
// readability-inconsistent-declaration-parameter-name)
