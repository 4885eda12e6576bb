// Where one heap's blocks are. All heaps share the bags, so without a log, destroying or walking a heap would
// mean reading the records of all. The log names a heap's first few blocks. After those, each address in it
// stands for its whole region, and most blocks add nothing.
#pragma once

#include <atomic>

#include "heap/region/region.h"
#include "os/metadata.h"

namespace secheap::hook {

// Zeroed memory is one that is not kept.
class BlockLog {
 public:
  void start();

  // For each new block. False if memory has run out, and the log has been dropped.
  SECHEAP_INLINE bool add(const void* block, Owner owner) {
    return is_recent(block) || add_slowly(block, owner);
  }

  // As heap::next_block, but in the order of addresses if the log is kept.
  Block next_block(Owner owner, const void* after);
  // Ends the log.
  void deallocate_all(Owner owner);

 private:
  static constexpr size_t kFewAllocations = 4096;
  static constexpr size_t kRecent = 256;

  static_assert((uint64_t{1} << arch::kAddressBits) / os::kGranule <= UINT32_MAX);
  static uint32_t granule_of(const void* address) {
    return static_cast<uint32_t>(address_of(address) / os::kGranule);
  }
  [[nodiscard]] SECHEAP_INLINE bool is_recent(const void* address) const {
    return recent_[granule_of(address) % kRecent].load(std::memory_order_relaxed) == granule_of(address);
  }
  [[nodiscard]] bool is_coarse() const { return added_ > kFewAllocations; }

  bool add_slowly(const void* block, Owner owner);
  void sort();
  void prune(Owner owner);

  os::Mutex mutex_;
  bool is_kept_ = false;
  size_t added_ = 0;
  size_t sorted_ = 0;
  size_t prune_at_ = 0;
  os::Array<const void*> addresses_;         // Some have been freed since, and some are there twice.
  std::atomic<uint32_t> recent_[kRecent]{};  // Granules that are sure to be in a coarse log.
};

}  // namespace secheap::hook
