// A slot's record. It has one writer at a time, the thread that holds the slot, so it changes by plain
// stores. The one exception is a flag that a checker sets on a live record, and which the next store clears.
#pragma once

#include <atomic>
#include <type_traits>

#include "heap/region/block.h"
#include "os/platform.h"

namespace secheap::heap {

// Bits 0-15 are the requested size. Bits 16-23 are the canary's first byte. A word of zero is a slot that was
// never used.
inline constexpr uint32_t kLiveBit = 1U << 24;
inline constexpr uint32_t kFreedBit = 1U << 25;
inline constexpr uint32_t kAbsentBit = 1U << 26;    // There is no slot: a guard page, or the end of the bag.
inline constexpr uint32_t kPinnedBit = 1U << 27;    // A neighbour is taking a second look at the canary.
inline constexpr uint32_t kReportedBit = 1U << 28;  // See Block::reported.
inline constexpr uint32_t kChangingBit = 1U << 29;  // The canary is being moved.
inline constexpr int kFamilyShift = 30;

SECHEAP_INLINE size_t size_in(uint32_t word) { return word & 0xFFFF; }
SECHEAP_INLINE uint8_t canary_in(uint32_t word) { return static_cast<uint8_t>(word >> 16); }

// Linux's owners fit into the word.
struct NarrowRecord {
  std::atomic<uint32_t> word;

  SECHEAP_INLINE void set_live(size_t size, uint8_t canary, Owner owner) {
    word.store(
        static_cast<uint32_t>(size) | uint32_t{canary} << 16 | kLiveBit | uint32_t{owner} << kFamilyShift,
        std::memory_order_release);
  }
  [[nodiscard]] static Owner owner_of(uint32_t value) { return static_cast<Owner>(value >> kFamilyShift); }
  // Live, with no flag, and this owner's.
  [[nodiscard]] SECHEAP_INLINE static bool is_plainly_live(uint32_t value, Owner owner) {
    return value >> 24 == (kLiveBit | uint32_t{owner} << kFamilyShift) >> 24;
  }
};

struct WideRecord {
  std::atomic<uint32_t> word;
  std::atomic<Owner> heap;

  SECHEAP_INLINE void set_live(size_t size, uint8_t canary, Owner owner) {
    heap.store(owner, std::memory_order_relaxed);
    word.store(static_cast<uint32_t>(size) | uint32_t{canary} << 16 | kLiveBit, std::memory_order_release);
  }
  [[nodiscard]] Owner owner_of(uint32_t /*value*/) const { return heap.load(std::memory_order_relaxed); }
  [[nodiscard]] SECHEAP_INLINE bool is_plainly_live(uint32_t value, Owner owner) const {
    return value >> 24 == kLiveBit >> 24 && owner_of(value) == owner;
  }
};

using Record = std::conditional_t<os::kIsWindows, WideRecord, NarrowRecord>;

// A record stops being live before its slot's bytes change: neighbour checks rely on that order.
SECHEAP_INLINE void set_freed(Record& record, size_t size) {
  record.word.store(static_cast<uint32_t>(size) | kFreedBit, std::memory_order_relaxed);
  std::atomic_signal_fence(std::memory_order_seq_cst);  // x86 keeps stores in order; this holds the compiler.
}

// Kept beside the records only where the options need them.
struct SlotNotes {
  Stacks stacks;
  uint32_t checksum;
};

}  // namespace secheap::heap
