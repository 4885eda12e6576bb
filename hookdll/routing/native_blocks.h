// Calls on blocks of the system's heap, whose frees pass through a quarantine.
#pragma once

#include <atomic>

#include "os/address_map.h"
#include "routing/call_state.h"
#include "routing/heap_table.h"

namespace secheap::hook {

// The heap's policy is not kPassThrough, and the call is not nested.
void* allocate_native(Heap& heap, ULONG flags, SIZE_T size);
bool free_native(Heap& heap, ULONG flags, void* block);
void* reallocate_native(Heap& heap, ULONG flags, void* block, SIZE_T size);

// False if the program has made any page of the block read-only or inaccessible.
bool is_writable(const void* block, size_t size);

// Native blocks that the hook has handed out and not seen freed. Asking the system's heap whether a block is
// valid costs more than freeing it; for these, the answer and the size are known.
//
// Every race only loses an entry. A block's own entry is set only by the block's owner.
class KnownBlocks {
 public:
  // Only where every free is known to pass the hook. Otherwise an entry could outlive its block.
  void enable() {
    tables_.fence();
    limit_ = kSizeLimit;
  }

  SECHEAP_INLINE void remember(const Heap& heap, const void* block, size_t size) {
    if (size >= limit_) return forget(block);
    Table* table = table_of(heap, block);
    if (table == nullptr) [[unlikely]]
      table = claim(heap, block);
    if (table == nullptr) return;
    table->entry(block).store(static_cast<uint16_t>((size + 1) * kOffsets + offset_of(block)),
                              std::memory_order_relaxed);
  }

  SECHEAP_INLINE void forget(const void* block) {
    if (Table* table = tables_.find(block)) table->entry(block).store(0, std::memory_order_relaxed);
  }

  // kNoSize if the block is not known.
  SECHEAP_INLINE SIZE_T size_of(const Heap& heap, const void* block) {
    Table* table = table_of(heap, block);
    return table != nullptr ? table->size_of(block) : kNoSize;
  }

  // The serial of the heap which handed the block out, and may since have been destroyed. Zero if it is not
  // known.
  uint32_t serial_of(const void* block) {
    Table* table = tables_.find(block);
    if (table == nullptr) return 0;
    const uint32_t serial = table->serial.load(std::memory_order_acquire);
    return table->size_of(block) != kNoSize ? serial : 0;
  }

 private:
  // An entry is zero, or names a size and an offset within its cell. Few blocks share a cell.
  static constexpr size_t kCell = 32;
  static constexpr size_t kStep = MEMORY_ALLOCATION_ALIGNMENT;
  static constexpr size_t kOffsets = kCell / kStep;
  static constexpr size_t kSizeLimit = UINT16_MAX / kOffsets;

  // For one granule.
  struct Table {
    std::atomic<uint32_t> serial;
    std::atomic<uint16_t> entries[os::kGranule / kCell];

    SECHEAP_INLINE std::atomic<uint16_t>& entry(const void* block) {
      return entries[address_of(block) % os::kGranule / kCell];
    }

    SECHEAP_INLINE SIZE_T size_of(const void* block) {
      const size_t found = entry(block).load(std::memory_order_relaxed);
      return found % kOffsets * kStep == address_of(block) % kCell ? found / kOffsets - 1 : kNoSize;
    }
  };

  static size_t offset_of(const void* block) { return address_of(block) % kCell / kStep; }

  // Null unless this heap has claimed the block's granule.
  SECHEAP_INLINE Table* table_of(const Heap& heap, const void* block) const {
    Table* table = tables_.find(block);
    return table != nullptr && table->serial.load(std::memory_order_acquire) == heap.serial ? table : nullptr;
  }

  // Drops what a destroyed heap has left there. Null when memory has run out, or cannot be had at once.
  SECHEAP_COLD Table* claim(const Heap& heap, const void* block) {
    if (os::metadata_is_busy()) return nullptr;
    const ScopedCallState scope(kInSystem);  // Another product's hook on the system call may use a heap.
    Table* table = tables_.find_or_create(block);
    if (table == nullptr) return nullptr;
    for (std::atomic<uint16_t>& entry : table->entries) entry.store(0, std::memory_order_relaxed);
    table->serial.store(heap.serial, std::memory_order_release);
    return table;
  }

  os::AddressMap<Table> tables_;
  size_t limit_ = 0;
};

inline constinit KnownBlocks known_blocks;

}  // namespace secheap::hook
