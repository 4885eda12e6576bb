// Native blocks that the hook has lately handed out and not seen freed. Asking the system's heap whether a
// block is valid costs more than freeing it; for these, the answer and the size are known.
//
// Every race only loses an entry. A block's own entry changes only at the hands of the block's owner.
#pragma once

#include <atomic>

#include "heap/registry.h"

namespace secheap::hook {

class RecentBlocks {
 public:
  // Only where every free is known to pass the hook. Otherwise an entry could outlive its block.
  void enable() { limit_ = kSizeLimit; }

  SECHEAP_INLINE void remember(const Heap& heap, const void* block, size_t size) {
    entry_of(block).store(size < limit_ ? key(heap, block) | size : 0, std::memory_order_relaxed);
  }

  SECHEAP_INLINE void forget(const void* block) { entry_of(block).store(0, std::memory_order_relaxed); }

  // kNoSize if the block is not known.
  SECHEAP_INLINE SIZE_T size_of(const Heap& heap, const void* block) {
    const uint64_t size = entry_of(block).load(std::memory_order_relaxed) ^ key(heap, block);
    const bool possible = (uint64_t{address_of(block)} & ~kAddressMask) == 0;
    return size < kSizeLimit && possible ? static_cast<SIZE_T>(size) : kNoSize;
  }

 private:
  static constexpr size_t kEntries = 16 * kKiB;
  static constexpr size_t kSizeLimit = 64 * kKiB;
  static constexpr uint64_t kAddressMask = (uint64_t{1} << 48) - MEMORY_ALLOCATION_ALIGNMENT;

  // The low bits of the address pick the entry, which leaves their place to the heap's serial.
  SECHEAP_INLINE static uint64_t key(const Heap& heap, const void* block) {
    return (uint64_t{align_down(address_of(block), kEntries * MEMORY_ALLOCATION_ALIGNMENT)} | heap.serial) *
           kSizeLimit;
  }

  SECHEAP_INLINE std::atomic<uint64_t>& entry_of(const void* block) {
    return entries_[address_of(block) / MEMORY_ALLOCATION_ALIGNMENT % kEntries];
  }

  size_t limit_ = 0;
  alignas(8) std::atomic<uint64_t> entries_[kEntries] = {};
};

inline constinit RecentBlocks recent_blocks;

}  // namespace secheap::hook
