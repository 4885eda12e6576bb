// Correct use of jemalloc, tcmalloc and mimalloc. All of it holds with their own code too.
#include <cerrno>
#include <cstring>
#include <new>

#include "user.h"

namespace {

constexpr size_t kTooMuch = SIZE_MAX / 2 - 4096;
constexpr int kRounds = 1000;

// It writes every byte that the allocator grants.
char* filled(char* block, const char* measure, size_t at_least, char value) {
  const auto size = call<size_t>(measure, block, 0);
  EXPECT(size >= at_least);
  return static_cast<char*>(std::memset(block, value, size));
}

template <class... Arguments>
bool throws(const char* name, Arguments... arguments) {
  try {
    call(name, arguments...);
  } catch (const std::bad_alloc&) {
    return true;
  }
  return false;
}

// Each of these controls is newer than some version, which then answers ENOENT.
void ask_about_blocks() {
  char* blocks[2] = {call("mallocx", 100, 0), call("mallocx", 5000, 0)};
  unsigned arena = ~0U;
  size_t size = sizeof arena;
  const int error = call<int>("mallctl", "arenas.lookup", &arena, &size, blocks, sizeof(char*));
  EXPECT(error == ENOENT || (error == 0 && arena != ~0U));

  size_t numbers[3] = {};
  size_t count = 3;
  if (call<int>("mallctlnametomib", "experimental.utilization.batch_query", numbers, &count) != 0) return;
  size_t answers[6] = {};
  size = sizeof answers;
  EXPECT(call<int>("mallctlbymib", numbers, count, answers, &size, blocks, sizeof blocks) == 0);
  EXPECT(answers[2] != 0 && answers[5] != 0);
}

void use_jemalloc() {
  ask_about_blocks();
  constexpr int kZero = 0x40;
  for (size_t size = 1; size < kRounds; ++size) {
    char* block = call("mallocx", size * 5, 7 | kZero);
    EXPECT(is_aligned(block, 128) && is_all(block, size * 5, 0));
    EXPECT(call<size_t>("sallocx", block, 0) == call<size_t>("nallocx", size * 5, 7));
    const auto before = call<size_t>("sallocx", filled(block, "sallocx", size * 5, 'a'), 0);
    block = call("rallocx", block, size * 90 + 200, 9 | kZero);
    EXPECT(is_aligned(block, 512) && is_all(block, before, 'a') &&
           is_all(block + before, size * 90 + 200 - before, 0));
    const auto resized = call<size_t>("xallocx", block, size * 90 + 200, 64, 0);
    EXPECT(resized == call<size_t>("sallocx", block, 0));
    call<void>("dallocx", filled(block, "sallocx", size * 90 + 200, 'b'), 0);
    call<void>("sdallocx", call("malloc", size), size, 0);
  }
  EXPECT(call("mallocx", kTooMuch, 0) == nullptr && call<size_t>("nallocx", SIZE_MAX, 0) == 0);
  EXPECT(call("rallocx", call("mallocx", 10, 0), kTooMuch, 0) == nullptr);

  unsigned arena = 0;
  size_t size = sizeof arena;
  EXPECT(call<int>("mallctl", "arenas.create", &arena, &size, 0, 0) == 0 ||
         call<int>("mallctl", "arenas.extend", &arena, &size, 0, 0) == 0);
  const unsigned in_arena = (arena + 1) << 20 | 1 << 8;
  char* block = call("rallocx", call("mallocx", 100, in_arena), 9000, in_arena);
  unsigned found = 0;
  const int error = call<int>("mallctl", "arenas.lookup", &found, &size, &block, sizeof block);
  EXPECT(error == ENOENT || (error == 0 && found == arena));
  call<void>("dallocx", block, in_arena);
}

void use_tcmalloc() {
  for (size_t size = 1; size < kRounds; ++size) {
    char* block = filled(call("tc_malloc", size), "tc_malloc_size", call<size_t>("tc_nallocx", size, 0), 'a');
    block = call("tc_realloc", block, size * 80);
    EXPECT(is_all(block, size, 'a') && call<size_t>("MallocExtension_GetAllocatedSize", block) >= size * 80);
    EXPECT(call<int>("MallocExtension_GetOwnership", block) == 1);
    EXPECT(call("tc_realloc", block, 0) == nullptr);
    call<void>("tc_delete_sized", call("tc_new", size), size);
    EXPECT(call<int>("tc_posix_memalign", &block, 64, size) == 0 && is_aligned(block, 64));
    call<void>("tc_free", block);
    block = call("tc_calloc", size, 3);
    EXPECT(is_all(block, size * 3, 0));
    call<void>("tc_free_sized", block, size * 3);
  }
  char* block = nullptr;
  EXPECT(call<int>("tc_posix_memalign", &block, 24, 8) == EINVAL && is_aligned(call("tc_pvalloc", 1), 4096));
  size_t bytes = 0;
  EXPECT(call<int>("MallocExtension_GetNumericProperty", "generic.heap_size", &bytes) != 0);
  EXPECT(throws("tc_new", kTooMuch) && call("tc_new_nothrow", kTooMuch, &std::nothrow) == nullptr);
}

void use_mimalloc() {
  for (size_t size = 1; size < kRounds; ++size) {
    char* block = filled(call("mi_malloc", size), "mi_usable_size", size, 'a');
    EXPECT(call<bool>("mi_is_in_heap_region", block) && call("mi_expand", block, size) == block);
    block = call("mi_realloc_aligned", block, size * 128, 128);
    EXPECT(is_aligned(block, 16) && is_all(block, size, 'a'));
    call<void>("mi_free", block);
    block = call("mi_recalloc", call("mi_zalloc", size), size, 9);
    EXPECT(is_all(block, size * 9, 0) && call<int>("mi_reallocarr", &block, size, 20) == 0);
    call<void>("mi_free_size", block, size * 20);
  }
  EXPECT(std::strcmp(call("mi_strndup", "abcdef", 3), "abc") == 0);
  char* block = call("mi_malloc_aligned_at", 100, 64, 8);
  EXPECT(is_aligned(block + 8, 64));
  call<void>("mi_free", block);
  EXPECT(call("mi_mallocn", kTooMuch, 4) == nullptr &&
         call("mi_reallocf", call("mi_malloc", 8), kTooMuch) == nullptr);

  char* heap = call("mi_heap_new");
  block = call("mi_heap_realloc", heap, call("mi_strdup", "moved"), 1000);
  EXPECT(std::strcmp(block, "moved") == 0 && call<bool>("mi_heap_contains_block", heap, block));
  EXPECT(!call<bool>("mi_heap_contains_block", heap, call("mi_malloc", 8)));
  call<void>("mi_free", block);
  call<void>("mi_heap_destroy", heap);
}

void pick_a_heap() {
  char* heap = call("mi_heap_new");
  call("mi_heap_set_default", heap);
  EXPECT(call<bool>("mi_heap_contains_block", heap, call("mi_malloc", 8)));
}

}  // namespace

Uses other_scenarios() {
  return {{"jemalloc", use_jemalloc},
          {"tcmalloc", use_tcmalloc},
          {"mimalloc", use_mimalloc},
          {"pick-a-heap", pick_a_heap}};
}
