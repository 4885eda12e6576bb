#include "preload/glibc_chunk.h"

#include <cerrno>
#include <csignal>

#include "os/linux/syscall.h"

namespace secheap::preload {
namespace {

// The kernel reads the new mask before it looks at what it is asked to do.
bool is_readable(const void* word) {
  constexpr int kNoSuchRequest = -1;
  return word != nullptr && os::system_call(SYS_rt_sigprocmask, kNoSuchRequest, word, nullptr, 8) != -EFAULT;
}

// Another arena's heap begins with a pointer to the arena and, two words on, its size.
bool is_within_arena_heap(const char* block, const GlibcChunk& chunk) {
  const char* heap = align_down(block, kArenaHeapSize);
  return load_word(heap) != 0 && chunk.next_block() <= heap + load_word(heap + 16);
}

}  // namespace

void note_first_break() { first_break = pointer_to(static_cast<uintptr_t>(os::system_call(SYS_brk, 0))); }

bool is_glibc_block(const void* pointer, bool anywhere) {
  const auto* block = static_cast<const char*>(pointer);
  if (address_of(block) % 16 != 0 || !is_readable(block - 16)) return false;
  const GlibcChunk chunk(block);
  if (!chunk.is_plausible() || !is_readable(chunk.next_block() - (chunk.is_mapped() ? 24 : 8))) return false;
  if (chunk.is_mapped()) return true;
  if (chunk.is_in_main_arena()) return anywhere || (is_below_break(block) && chunk.next_block() <= __curbrk);
  return anywhere || (is_readable(align_down(block, kArenaHeapSize)) && is_within_arena_heap(block, chunk));
}

}  // namespace secheap::preload
