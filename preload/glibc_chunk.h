// The header that glibc keeps before each block. It is read here, and never written.
#pragma once

#include "base/bits.h"

extern "C" {
extern char* __curbrk;
}

namespace secheap::preload {

// What the size of a block that glibc maps alone counts beyond its usable bytes. It differs between versions.
inline constinit size_t mapped_overhead = 16;

// Tries glibc's heap, once, and compares its answers with what this file expects.
bool knows_glibcs_layout();

class GlibcChunk {
 public:
  explicit GlibcChunk(const void* block)
      : block_(static_cast<const char*>(block)), word_(load_word(block_ - 8)) {}

  [[nodiscard]] size_t size() const { return word_ & ~kFlags; }
  [[nodiscard]] bool is_mapped() const { return (word_ & kMapped) != 0; }
  [[nodiscard]] bool is_in_main_arena() const { return (word_ & (kMapped | kOtherArena)) == 0; }
  [[nodiscard]] bool is_in_other_arena() const { return (word_ & (kMapped | kOtherArena)) == kOtherArena; }
  [[nodiscard]] size_t usable_size() const { return size() - (is_mapped() ? mapped_overhead : 8); }
  [[nodiscard]] const char* next_block() const { return block_ + size(); }

  // What glibc makes of a small request.
  static size_t usable_size_for(size_t size) { return larger<size_t>(align_up(size + 8, 16), 32) - 8; }

  // The checks that need no more than the header.
  [[nodiscard]] bool is_plausible() const {
    if (size() < 32 || size() % 16 != 0 || size() >> arch::kAddressBits != 0) return false;
    if (!is_mapped()) return true;
    // The word before the size leads back to the mapping's start. Its low bits may be flags.
    const uintptr_t start = address_of(block_) - 16 - (load_word(block_ - 16) & ~kFlags);
    return start % arch::kPageSize == 0 && (0 - address_of(block_ + usable_size())) % arch::kPageSize <= 16;
  }

  // Whether it is in one of glibc's bins, where the next header says so. That header must be readable.
  [[nodiscard]] bool is_binned() const {
    return !is_mapped() && !GlibcChunk(next_block()).follows_block_in_use();
  }
  [[nodiscard]] bool follows_block_in_use() const { return (word_ & kPreviousInUse) != 0; }

 private:
  static constexpr size_t kPreviousInUse = 1;
  static constexpr size_t kMapped = 2;
  static constexpr size_t kOtherArena = 4;
  static constexpr size_t kFlags = 7;

  const char* block_;
  size_t word_;
};

// The main arena grows from here.
inline constinit const char* first_break = nullptr;

// Called before glibc's heap is first used.
void note_first_break();

inline constexpr size_t kArenaHeapSize = 64 * kMiB;

inline bool is_below_break(const char* block) { return block > first_break && block < __curbrk; }

// Whether the pointer has a sound header and lies within one of glibc's heaps. It trusts the header to be
// there, but for a block that glibc maps alone, whose header goes when it is released.
SECHEAP_INLINE bool looks_like_glibc_block(const void* pointer) {
  const auto* block = static_cast<const char*>(pointer);
  if (address_of(block) % 16 != 0) return false;
  if (is_below_break(block)) {
    const GlibcChunk chunk(block);
    return chunk.is_in_main_arena() && chunk.is_plausible() && chunk.next_block() <= __curbrk;
  }
  if (address_of(block) < kArenaHeapSize || address_of(block) % arch::kPageSize <= 16) return false;
  const GlibcChunk chunk(block);
  return chunk.is_in_other_arena() && chunk.is_plausible() &&
         align_down(chunk.next_block() - 1, kArenaHeapSize) == align_down(block, kArenaHeapSize);
}

// The same for a pointer that could be anything at all: slow, and never faults. When the break cannot move,
// the main arena goes on in mappings that cannot be told from others; `anywhere` accepts those.
bool is_glibc_block(const void* pointer, bool anywhere);

}  // namespace secheap::preload
