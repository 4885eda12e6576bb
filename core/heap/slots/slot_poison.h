// The bytes of a freed slot: poison first, and then zeros. The poison begins a byte before the block, with
// the slot, so that whole vectors cover it.
#pragma once

#include "quarantine/poison.h"

namespace secheap::heap {

// Short slots are wiped and checked whole, and without a call.
enum class Width : uint8_t { kShort, kAny };

// The bytes of a slot, from the one before it, that a block of this size, its canaries and its poison may
// have changed. The rest of the slot is as clean as the block found it, so only these are wiped and checked.
SECHEAP_INLINE size_t footprint(size_t size, size_t stride) {
  return smaller(larger(size + 9, kPoisonedBytes + 16), stride);
}

inline Poison poison_of_slot(char* block, size_t size, size_t stride) {
  const uintptr_t word = poison_for(block, size);
  return {block - 1, word == 0 ? 0 : smaller(stride, kPoisonedBytes + 1), word};
}

// The word as it reads from the byte before the block.
SECHEAP_INLINE uintptr_t slot_pattern(const char* block, size_t size) {
  return std::rotl(poison_for(block, size), 8);
}

// Visits the offsets of vectors that cover the first kPoisonedBytes of a slot. True if the slot is longer.
template <Width kWidth, class Visit>
SECHEAP_INLINE bool cover_slot_head(size_t stride, Visit visit) {
  static_assert(kPoisonedBytes == 2 * kShortRun);
  if (kWidth == Width::kShort || stride <= kShortRun) {
    cover_short_run(stride, visit);
    return false;
  }
  const size_t second = smaller(stride, kPoisonedBytes) - kShortRun;
  cover_short_run(kShortRun,
                  [&](size_t offset) SECHEAP_INLINE_LAMBDA { visit(offset), visit(second + offset); });
  return stride > kPoisonedBytes;
}

template <Width kWidth>
SECHEAP_INLINE void wipe_slot(char* block, size_t size, size_t stride) {
  char* bytes = block - 1;
  const uintptr_t pattern = slot_pattern(block, size);
  const arch::Vector words = arch::splat_address(pattern);
  if (!cover_slot_head<kWidth>(stride, [=](size_t offset) { arch::store(bytes + offset, words); })) return;
  wipe(bytes + kPoisonedBytes, footprint(size, stride) - kPoisonedBytes);
  bytes[kPoisonedBytes] = static_cast<char>(pattern);
}

// Whether the slot is as wipe_slot() left it, or was purged whole. A slot for which this is false may
// still be unwritten, if only one of its pages was purged.
template <Width kWidth>
SECHEAP_INLINE bool is_wiped(const char* block, size_t size, size_t stride) {
  const char* bytes = block - 1;
  const uintptr_t pattern = bytes[0] == 0 ? 0 : slot_pattern(block, size);
  const arch::Vector words = arch::splat_address(pattern);
  arch::Vector seen = arch::splat(0);
  const bool is_longer = cover_slot_head<kWidth>(stride, [&](size_t offset) {
    seen = arch::either(seen, arch::differ(arch::load(bytes + offset), words));
  });
  return arch::is_clear(seen) &&
         (!is_longer || (bytes[kPoisonedBytes] == static_cast<char>(pattern) &&
                         is_zero(block + kPoisonedBytes, footprint(size, stride) - kPoisonedBytes - 1)));
}

template <Width kWidth>
SECHEAP_INLINE void clear_slot_poison(char* block, size_t stride) {
  char* bytes = block - 1;
  if (cover_slot_head<kWidth>(stride, [=](size_t offset) { arch::store(bytes + offset, arch::splat(0)); }))
    bytes[kPoisonedBytes] = 0;
}

}  // namespace secheap::heap
