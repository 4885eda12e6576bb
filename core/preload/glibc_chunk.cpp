#include "preload/glibc_chunk.h"

#include <cerrno>
#include <csignal>

#include "os/linux/syscall.h"

extern "C" {
extern char* __curbrk;
}

namespace secheap::preload {
namespace {

constexpr size_t kArenaHeapSize = 64 * kMiB;

// The main arena grows from here.
constinit const char* first_break = nullptr;

}  // namespace

// The kernel reads the new mask before it looks at what it is asked to do.
bool is_readable(const void* word) {
  constexpr int kNoSuchRequest = -1;
  return word != nullptr && os::system_call(SYS_rt_sigprocmask, kNoSuchRequest, word, nullptr, 8) != -EFAULT;
}

void note_first_break() { first_break = pointer_to(static_cast<uintptr_t>(os::system_call(SYS_brk, 0))); }

bool is_glibc_block(const void* pointer) {
  const auto* block = static_cast<const char*>(pointer);
  if (address_of(block) % 16 != 0 || !is_readable(block - 16)) return false;
  const GlibcChunk chunk(block);
  if (!chunk.is_plausible()) return false;
  if (chunk.is_mapped()) return is_readable(chunk.next_block() - 24);
  if (chunk.is_in_main_arena()) {
    if (block < first_break || chunk.next_block() > __curbrk) return false;
  } else {
    // Another arena's heap begins with a pointer to the arena and, two words on, its size.
    const char* heap = align_down(block, kArenaHeapSize);
    if (!is_readable(heap) || load_word(heap) == 0 || chunk.next_block() > heap + load_word(heap + 16))
      return false;
  }
  return is_readable(chunk.next_block() - 8) && GlibcChunk(chunk.next_block()).follows_block_in_use();
}

}  // namespace secheap::preload
