// The addresses that are used only once. They are handed out in rising order and never given back to the
// system. What is known about them is kept only while they are in use: an address of the space that nothing
// claims belonged to a freed block.
#pragma once

#include "heap/region/region.h"
#include "os/lock.h"

namespace secheap::heap {

// The unit of the space, and what one page table covers.
inline constexpr size_t kAliasChunkSize = 2 * kMiB;

// The page map leads here from all of the space, so that it need not grow.
class SingleUseSpace final : public Region {
 public:
  constexpr SingleUseSpace() : Region(kNoBlocks) {}

  // A reservation, which is counted as two mappings. `size` is a multiple of kAliasChunkSize. Null after a
  // fallback, or if the system has no memory for a block of that size anyway.
  char* take(size_t size);
  // Closes what take() gave, and gives back its memory and page tables.
  void retire(char* start, size_t size);

  // For a limit that was set late. Addresses that no block has go back to the system, now and from now on.
  // Those addresses are still never used again, and lie where the system maps nothing unasked.
  void release_idle_addresses();

  // Has `region` answer for addresses that were taken.
  void claim(const char* start, size_t size, Region* region);
  // Ends a claim, before or after the addresses are retired.
  void disclaim(const char* start, size_t size);

  // Audit mode has opened this page. If no region answers for it, it is closed again in time.
  void note_opened(char* page);

  [[nodiscard]] Region* part_at(const void* address) override { return claimant_of(address); }
  [[nodiscard]] Block find(const void* address) const override;

  void at_fork(os::ForkStep step) { os::hold_across_fork(mutex_, step); }

 private:
  struct Zone;

  [[nodiscard]] Region* claimant_of(const void* address) const;
  [[nodiscard]] std::atomic<Zone*>& zone_of(uint64_t address) const;
  void count_retired(uint64_t start, uint64_t size);
  bool adopt(uint64_t start, uint64_t size);
  bool reserve_more(size_t wanted);

  os::RankedMutex<os::Rank::kSingleUseSpace> mutex_;
  std::atomic<Zone*>* zones_ = nullptr;
  Zone* spare_zones_ = nullptr;  // A diagnosis may still be reading one, so its memory stays a zone's.
  // Reserved, and not yet handed out.
  std::atomic<uint64_t> cursor_{0};
  std::atomic<uint64_t> reserved_end_{0};
  uint64_t reserved_bytes_ = 0;
  uint64_t bytes_passed_ = 0;
  bool releases_addresses_ = false;
  char* opened_pages_[1024]{};
  size_t opened_count_ = 0;
};

inline constinit SingleUseSpace single_use_space;

}  // namespace secheap::heap
