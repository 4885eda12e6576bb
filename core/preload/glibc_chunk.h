// The header that glibc keeps before each block. It is read here, and never written.
#pragma once

#include "base/bits.h"

namespace secheap::preload {

class GlibcChunk {
 public:
  explicit GlibcChunk(const void* block)
      : block_(static_cast<const char*>(block)), word_(load_word(block_ - 8)) {}

  [[nodiscard]] size_t size() const { return word_ & ~kFlags; }
  [[nodiscard]] bool is_mapped() const { return (word_ & kMapped) != 0; }
  [[nodiscard]] bool is_in_main_arena() const { return (word_ & (kMapped | kOtherArena)) == 0; }
  [[nodiscard]] bool is_in_other_arena() const { return (word_ & (kMapped | kOtherArena)) == kOtherArena; }
  [[nodiscard]] size_t usable_size() const { return size() - (is_mapped() ? 16 : 8); }
  [[nodiscard]] const char* next_block() const { return block_ + size(); }

  // The checks that need no more than the header.
  [[nodiscard]] bool is_plausible() const {
    if (size() < 32 || size() % 16 != 0 || size() >> 47 != 0) return false;
    return !is_mapped() ||
           ((address_of(block_) - 16 - load_word(block_ - 16)) | (address_of(block_) - 16 + size())) % 4096 ==
               0;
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

// Called before glibc's heap is first used.
void note_first_break();

// Whether the pointer has a sound header and lies within one of glibc's heaps. It trusts the header to be
// there, but for a block that glibc maps alone, whose header goes when it is released.
bool looks_like_glibc_block(const void* pointer);

// The same for a pointer that could be anything at all: slow, and never faults. When the break cannot move,
// the main arena goes on in mappings that cannot be told from others; `anywhere` accepts those.
bool is_glibc_block(const void* pointer, bool anywhere);

}  // namespace secheap::preload
