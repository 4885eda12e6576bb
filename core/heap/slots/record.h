// A slot's record. It has one writer at a time, the thread that holds the slot, so it changes by plain
// stores. The one exception is a flag that a checker sets on a live record, and which the next store clears.
// heap/slots/life.h has the changes of state.
#pragma once

#include <atomic>
#include <type_traits>

#include "heap/region/block.h"
#include "os/platform.h"

namespace secheap::heap {

// Bits 0-15 are the requested size. Bits 16-23 are a live block's first canary byte, or the tag of the
// thread that keeps a freed slot for itself. A word of zero is a slot that was never used.
inline constexpr uint32_t kSizeBits = 0xFFFF;
inline constexpr uint32_t kLiveBit = 1U << 24;
inline constexpr uint32_t kFreedBit = 1U << 25;
inline constexpr uint32_t kAbsentBit = 1U << 26;  // There is no slot: a guard page, or the end of the bag.
// With kLiveBit:
inline constexpr uint32_t kPinnedBit = 1U << 27;    // A neighbour is taking a second look at the canary.
inline constexpr uint32_t kReportedBit = 1U << 28;  // See Block::reported.
inline constexpr uint32_t kChangingBit = 1U << 29;  // The canary is being moved.
inline constexpr int kFamilyShift = 30;
// With kFreedBit:
inline constexpr uint32_t kClaimedBit = 1U << 27;  // An arena has taken the slot, or the tagged thread.
inline constexpr uint32_t kLeakedBit = 1U << 28;   // It is in no FreedState, so no allocation takes it.

inline bool is_leaked(uint32_t word) { return (word & (kFreedBit | kLeakedBit)) == (kFreedBit | kLeakedBit); }
SECHEAP_INLINE size_t size_in(uint32_t word) { return word & kSizeBits; }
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

// A slot, with all that an allocation needs of it.
struct alignas(2 * sizeof(void*)) Slot {
  char* start;
  Record* record;
};

}  // namespace secheap::heap
