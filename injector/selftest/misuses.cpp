#include "selftest/misuses.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#ifdef _MSC_VER
#include <windows.h>
#endif

namespace secheap::selftest {
namespace {

// The compiler cannot see through these, so it neither drops a mistake nor inlines a copy.
void* (*const volatile c_malloc)(size_t) = std::malloc;
void* (*const volatile c_realloc)(void*, size_t) = std::realloc;
void (*const volatile c_free)(void*) = std::free;
#ifdef _MSC_VER
// This build links its C runtime statically, and only the copies of a runtime DLL are bounded.
void* c_memcpy(void* to, const void* from, size_t size) {
  const FARPROC found = GetProcAddress(LoadLibraryW(L"msvcrt.dll"), "memcpy");
  return reinterpret_cast<decltype(&c_memcpy)>(found)(to, from, size);
}
#else
void* (*const volatile c_memcpy)(void*, const void*, size_t) = std::memcpy;
#endif

constexpr char kFiller = 'a';
constexpr size_t kOneMiB = size_t{1} << 20;

char* allocate(size_t size) {
  void* block = c_malloc(size);
  if (block == nullptr) std::abort();
  return static_cast<char*>(block);
}

char* filled(size_t size) { return static_cast<char*>(std::memset(allocate(size), kFiller, size)); }

void store(char* at, char value) { *static_cast<volatile char*>(at) = value; }
char load(const char* at) { return *static_cast<const volatile char*>(at); }

bool is_faulty(Twin twin) { return twin == Twin::kFaulty; }
// The bytes to touch: all of the block, or one more.
size_t reach(size_t size, Twin twin) { return is_faulty(twin) ? size + 1 : size; }

// Skips the checks at exit.
void end_if_faulty(Twin twin) {
  if (is_faulty(twin)) std::_Exit(0);
}

// Calls `use` after the block is freed, or in the harmless twin before.
template <class Use>
void use_and_free(char* block, Twin twin, Use use) {
  if (!is_faulty(twin)) use();
  c_free(block);
  if (is_faulty(twin)) use();
}

void double_free(size_t size, Twin twin) {
  char* block = filled(size);
  c_free(block);
  c_free(is_faulty(twin) ? block : nullptr);
}

void double_free_interleaved(size_t size, Twin twin) {
  char* block = filled(size);
  char* other = filled(size);
  c_free(block);
  c_free(other);
  c_free(is_faulty(twin) ? block : nullptr);
}

void double_free_late(size_t size, Twin twin) {
  std::vector<char*> newer(size < kOneMiB ? 64 : 8);
  char* block = filled(size);
  c_free(block);
  for (char*& each : newer) each = allocate(size);
  c_free(is_faulty(twin) ? block : nullptr);
  if (!is_faulty(twin)) std::ranges::for_each(newer, c_free);
}

void realloc_freed(size_t size, Twin twin) {
  char* block = filled(size);
  if (is_faulty(twin)) c_free(block);
  c_free(c_realloc(block, 2 * size));
}

void free_interior(size_t size, Twin twin) {
  const size_t offset = size > 32 ? size / 32 * 16 : (size + 1) / 2;
  c_free(filled(size) + (is_faulty(twin) ? offset : 0));
}

void free_unaligned(size_t size, Twin twin) { c_free(filled(size) + (is_faulty(twin) ? 1 : 0)); }

void free_instead(char* stranger, size_t size, Twin twin) {
  char* block = filled(size);
  c_free(is_faulty(twin) ? stranger : block);
}

void free_stack(size_t size, Twin twin) {
  alignas(16) char local[128] = {};
  free_instead(local + 64, size, twin);
}

void free_global(size_t size, Twin twin) {
  alignas(16) static char global[128];
  free_instead(global + 64, size, twin);
}

template <char kByte>
void overflow(size_t size, Twin twin) {
  char* block = filled(size);
  store(block + reach(size, twin) - 1, kByte);
  c_free(block);
}

void overflow_then_realloc(size_t size, Twin twin) {
  char* block = filled(size);
  store(block + reach(size, twin) - 1, 'x');
  void* grown = c_realloc(block, size + 1);
  if (!is_faulty(twin)) c_free(grown);
}

void underflow(size_t size, Twin twin) {
  char* block = filled(size);
  store(block + size - reach(size, twin), 'x');
  c_free(block);
}

void write_after_free(size_t size, Twin twin) {
  char* block = filled(size);
  use_and_free(block, twin, [=] { store(block + size / 2, 'x'); });
  for (size_t left = std::clamp<size_t>(8 * kOneMiB / size, 8, 500); left > 0; --left) c_free(allocate(size));
}

void long_overflow(size_t size, Twin twin) {
  char* block = allocate(size);
  const size_t end = is_faulty(twin) ? size + 2 * kOneMiB : size;
  for (size_t at = size - 1; at < end; ++at) store(block + at, 'x');
  end_if_faulty(twin);
  c_free(block);
}

void read_freed_contents(size_t size, Twin twin) {
  char* block = filled(size);
  use_and_free(block, twin, [=] {
    // The other bytes of a poison word may be anything.
    for (size_t at = 0; at < size; at += sizeof(void*)) {
      if (load(block + at) == kFiller) return;
    }
    std::_Exit(kExitFoundNothing);
  });
}

void copy(size_t to_size, size_t from_size, size_t count, Twin twin) {
  char* to = allocate(to_size);
  char* from = filled(from_size);
  c_memcpy(to, from, count);
  end_if_faulty(twin);
  c_free(to);
  c_free(from);
}

void copy_over_read(size_t size, Twin twin) { copy(size + 1, size, reach(size, twin), twin); }
void copy_overflow(size_t size, Twin twin) { copy(size, size + 1, reach(size, twin), twin); }

void copy_from_freed(size_t size, Twin twin) {
  char* to = allocate(size);
  char* block = filled(size);
  use_and_free(block, twin, [=] { c_memcpy(to, block, size); });
  c_free(to);
}

// Blocks lie at random, so it takes many before some are sure to be neighbours.
void overflow_never_freed(size_t size, Twin twin) {
  std::vector<char*> blocks(size <= 4096 ? 1024 : 128);
  for (char*& block : blocks) block = allocate(size);
  for (size_t i = 0; i < blocks.size(); i += 2) store(blocks[i] + reach(size, twin) - 1, 'x');
  for (size_t i = 1; i < blocks.size(); i += 2) c_free(blocks[i]);
}

void read_after_free(size_t size, Twin twin) {
  char* block = filled(size);
  use_and_free(block, twin, [=] { load(block + size / 2); });
}

// Keeps a pointer in a block, and reads it back after the block's free. A null pointer is left alone, so a
// block that is only wiped hides the bug.
template <class Pointer, class Use>
void use_kept_pointer(Pointer pointer, size_t size, Twin twin, Use use) {
  char* block = filled(std::max(size, sizeof pointer));
  const volatile Pointer* kept = new (block) Pointer(pointer);
  use_and_free(block, twin, [=] {
    if (const Pointer found = *kept) use(found);
  });
}

void follow_freed_member(size_t size, Twin twin) { use_kept_pointer(&kFiller, size, twin, load); }

void call_freed_member(size_t size, Twin twin) {
  use_kept_pointer(+[] {}, size, twin, [](void (*callback)()) { callback(); });
}

void free_freed_member(size_t size, Twin twin) { use_kept_pointer(allocate(1), size, twin, c_free); }

// Allocates and frees far more than a quarantine holds. A block that comes at the dangling pointer is kept.
void flood(char* const volatile& dangling, size_t size) {
  for (size_t left = std::max<size_t>(12 * kOneMiB / (size + 32), 64); left > 0; --left) {
    char* block = allocate(size);
    if (block == dangling) return;
    c_free(block);
  }
}

// The dangling pointer lies in a global.
void double_free_after_flood(size_t size, Twin twin) {
  static char* volatile dangling = nullptr;
  dangling = filled(size);
  c_free(dangling);
  if (is_faulty(twin)) flood(dangling, size);
  c_free(is_faulty(twin) ? dangling : nullptr);
}

// Here it lies in a live block, and dates from before a realloc.
void write_after_flood(size_t size, Twin twin) {
  char* volatile& dangling = *new (allocate(sizeof(char*))) char*(filled(size));
  char* moved = static_cast<char*>(c_realloc(dangling, 4 * size + 4096));
  if (is_faulty(twin)) flood(dangling, size);
  store((is_faulty(twin) ? dangling : moved) + size / 2, 'x');
  c_free(moved);
  c_free(const_cast<char**>(&dangling));
}

constexpr uint32_t kSweep = 1U << static_cast<uint32_t>(Profile::kSweep);
constexpr uint32_t kStrict = 1U << static_cast<uint32_t>(Profile::kStrict);
constexpr uint32_t kFromBalanced = kStrict | kSweep | 1U << static_cast<uint32_t>(Profile::kBalanced);
constexpr uint32_t kFromFast = kFromBalanced | 1U << static_cast<uint32_t>(Profile::kFast);
constexpr uint32_t kQuarantining = kFromBalanced | 1U << static_cast<uint32_t>(Profile::kCompat);
constexpr uint32_t kEveryProfile = kFromFast | kQuarantining;

constexpr std::string_view kNoRecords = "heap=system:quarantine=off";
constexpr std::string_view kNoSweep = "profile=sweep:pointer_sweep=off";
constexpr size_t kLargestSlot = 65534;

constexpr Misuse kTable[] = {
    {"double-free", "double-free", double_free, kEveryProfile, kNoRecords},
    {"double-free-interleaved", "double-free", double_free_interleaved, kEveryProfile, kNoRecords},
    {"double-free-late", "double-free", double_free_late, kQuarantining, kNoRecords},
    {"realloc-freed", "double-free", realloc_freed, kEveryProfile, kNoRecords},
    {"free-interior", "invalid-free", free_interior, kFromFast, ""},
    {"free-unaligned", "invalid-free", free_unaligned, kFromFast, ""},
    {"free-stack", "invalid-free", free_stack, kFromFast, ""},
    {"free-global", "invalid-free", free_global, kFromFast, ""},
    {"overflow-by-one", "overflow", overflow<'x'>, kFromFast, "canaries=off"},
    {"overflow-by-nul", "overflow", overflow<'\0'>, kFromFast, "canaries=off"},
    {"overflow-then-realloc", "overflow", overflow_then_realloc, kFromFast, "canaries=off"},
    {"underflow-by-one", "underflow", underflow, kFromFast, "canaries=off"},
    {"write-after-free", "use-after-free", write_after_free, kQuarantining, "check_on_reuse=off"},
    {"long-overflow", "overflow", long_overflow, kFromFast, "guard_pages=off"},
    {"read-freed-contents", "use-after-free", read_freed_contents, kQuarantining, "wipe_on_free=off"},
    {"follow-freed-member", "use-after-free", follow_freed_member, kQuarantining, "poison=off"},
    {"call-freed-member", "use-after-free", call_freed_member, kQuarantining, "poison=off"},
    {"free-freed-member", "use-after-free", free_freed_member, kQuarantining, "poison=off"},
    {"copy-over-read", "over-read", copy_over_read, kFromBalanced, "bound_reads=off"},
    {"copy-overflow", "overflow", copy_overflow, kFromBalanced, "bound_writes=off"},
    {"copy-from-freed", "use-after-free", copy_from_freed, kFromBalanced, "bound_reads=off"},
    {"overflow-never-freed", "overflow", overflow_never_freed, kFromBalanced, "neighbour_checks=off",
     kLargestSlot},
    {"read-after-free", "use-after-free", read_after_free, kStrict, "aliases=off"},
    {"double-free-after-flood", "double-free", double_free_after_flood, kSweep, kNoSweep},
    {"write-after-flood", "use-after-free", write_after_flood, kSweep, kNoSweep, kLargestSlot},
};

}  // namespace

bool Misuse::was_stopped(uint32_t exit_code, std::string_view errors) const {
  if (perform == read_freed_contents && exit_code == kExitFoundNothing) return true;
  // A warning may come first.
  const std::string headline = "\nsecheap: " + std::string(kind) + " at ";
  return exit_code != 0 && ('\n' + std::string(errors)).find(headline) != std::string::npos;
}

std::span<const Misuse> all_misuses() { return kTable; }

const Misuse* find_misuse(std::string_view name) {
  const Misuse* found = std::ranges::find(kTable, name, &Misuse::name);
  return found == std::end(kTable) ? nullptr : found;
}

}  // namespace secheap::selftest
