#include "preload/glibc_chunk.h"

#include <atomic>
#include <initializer_list>

#include "base/text.h"
#include "os/linux/syscall.h"
#include "preload/next.h"
#include "preload/process.h"
#include "preload/symbols.h"

namespace secheap::preload {
namespace {

using os::is_readable;

// With huge pages of its own, glibc leaves the break alone, and its arenas' heaps have another size.
constinit bool has_heaps_anywhere = false;

template <class Function>
Function* from_libc(const char* name) {
  return reinterpret_cast<Function*>(find_in_libc(name));
}

bool try_layout() {
  auto* allocate = from_libc<void*(size_t)>("__libc_malloc");
  auto* resize = from_libc<void*(void*, size_t)>("__libc_realloc");
  auto* release = from_libc<void(void*)>("__libc_free");
  // Since start-up, glibc's own symbol of this name may lead back to this library.
  void* noted = next_functions.value[static_cast<size_t>(Next::k_malloc_usable_size)];
  auto* size_of = is_in_libc(noted) ? reinterpret_cast<size_t (*)(void*)>(noted)
                                    : from_libc<size_t(void*)>("malloc_usable_size");
  if (allocate == nullptr || resize == nullptr || release == nullptr || size_of == nullptr) return false;
  bool agrees = true;
  for (const size_t size : {size_t{40}, size_t{2000}, 256 * kKiB}) {
    void* block = allocate(size);
    if (block == nullptr) continue;
    const GlibcChunk chunk(block);
    if (chunk.is_mapped()) mapped_overhead = chunk.size() - size_of(block);
    agrees = agrees && mapped_overhead <= 16 && chunk.usable_size() == size_of(block) &&
             chunk.is_plausible() && !chunk.is_binned();
    // Freeing a large block would raise the size from which glibc maps them.
    void* shrunk = resize(block, 1);
    release(shrunk != nullptr ? shrunk : block);
  }
  return agrees;
}

// Another arena's heap begins with a pointer to the arena and, two words on, its size.
bool is_within_arena_heap(const char* block, const GlibcChunk& chunk) {
  const char* heap = align_down(block, kArenaHeapSize);
  return load_word(heap) != 0 && chunk.next_block() <= heap + load_word(heap + 16);
}

}  // namespace

bool knows_glibcs_layout() {
  enum Answer : uint8_t { kUntried, kYes, kNo };
  static constinit std::atomic<Answer> answer{kUntried};
  if (answer == kUntried) answer = try_layout() ? kYes : kNo;
  return answer == kYes;
}

void note_first_break() {
  first_break = pointer_to(static_cast<uintptr_t>(os::system_call(SYS_brk, 0)));
  constexpr std::string_view kName = "glibc.malloc.hugetlb=";
  const std::string_view tunables = variable("GLIBC_TUNABLES=");
  if (const size_t at = tunables.rfind(kName); at != std::string_view::npos) {
    const std::string_view value =
        slice(tunables, at + kName.size(), smaller(tunables.find(':', at), tunables.size()));
    has_heaps_anywhere = value != "0" && value != "1";
  }
}

bool is_glibc_block(const void* pointer, bool anywhere) {
  const auto* block = static_cast<const char*>(pointer);
  if (address_of(block) % 16 != 0 || !is_readable(block - 16)) return false;
  const GlibcChunk chunk(block);
  if (!chunk.is_plausible()) return false;
  if (chunk.is_mapped()) return true;
  if (!is_readable(chunk.next_block() - 8)) return false;
  if (anywhere || has_heaps_anywhere) return true;
  if (chunk.is_in_main_arena()) return is_below_break(block) && chunk.next_block() <= __curbrk;
  return is_readable(align_down(block, kArenaHeapSize)) && is_within_arena_heap(block, chunk);
}

}  // namespace secheap::preload
