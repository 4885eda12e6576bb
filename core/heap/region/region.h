// A region is a stretch of address space with one way of keeping blocks: a bag, a chunk of spans, a lone
// block. The page map leads from any address to its region.
//
// Lock order in the heap: a shared thread cache; an arena; the spans, the lone blocks or the bag store; the
// list of regions; os/metadata.h; os/placement.h.
#pragma once

#include "base/list.h"
#include "heap/region/block.h"
#include "os/address_map.h"
#include "os/fork.h"
#include "os/lock.h"

namespace secheap::heap {

struct ThreadCache;

// What the caller of Region::retire wants done.
struct Retirement {
  StackId freed_at = 0;
  bool leak = false;  // The block is suspect: mark it freed, but never use its memory again.
};

class Region {
 public:
  // The block that `address` lies in or beside. Takes no lock.
  [[nodiscard]] virtual Block find(const void* address) const = 0;
  // The owner's first live block that starts after `after`, which is null or lies in this region.
  [[nodiscard]] virtual Block next_block(Owner owner, const void* after) const = 0;

  // These take a live block that find() gave, and whose canaries have been checked.
  virtual void retire(ThreadCache& cache, const Block& block, Retirement retirement) = 0;
  // In place. Unless `insist` is set it may refuse a size for which the block had better move.
  virtual bool resize(const Block& block, size_t size, bool insist) = 0;
  virtual void mark_reported(const Block& block) = 0;
  // Gives the block's contents to the larger block `to`, which was just allocated.
  virtual void move_contents(const Block& block, char* to, size_t size);

  // The enlisted region that answers for an address which the page map leads here, or null.
  [[nodiscard]] virtual const Region* part_at(const void* /*address*/) const { return this; }

  [[nodiscard]] virtual bool is_sheet() const { return false; }
  [[nodiscard]] bool is_bag() const { return (traits() & kBag) != 0; }

  // The program has changed the protection, advice or locking of a page here, which no later block may
  // inherit.
  void mark_altered() { traits_.fetch_or(kAltered, std::memory_order_relaxed); }
  [[nodiscard]] bool is_altered() const { return (traits() & kAltered) != 0; }
  [[nodiscard]] bool is_unaltered_bag() const { return traits() == kBag; }

  Link<Region> region_link;

 protected:
  constexpr explicit Region(bool is_bag = false) : traits_(is_bag ? kBag : 0) {}
  ~Region() = default;

 private:
  static constexpr uint8_t kBag = 1;
  static constexpr uint8_t kAltered = 2;

  [[nodiscard]] uint8_t traits() const { return traits_.load(std::memory_order_relaxed); }

  std::atomic<uint8_t> traits_;
};

inline constinit os::AddressMap<Region> page_map;

// The list that walks follow. A region is enlisted once it is whole, and delisted before it is taken apart.
void enlist(Region& region);
void delist(Region& region);

// Keeps the list as it is.
class [[nodiscard]] RegionWalk {
 public:
  RegionWalk();
  [[nodiscard]] const Region* first() const { return first_; }

 private:
  os::Lock lock_;
  const Region* first_;
};

void regions_at_fork(os::ForkStep step);

// Address space for blocks is counted as it comes and goes.
void count_mapped(ptrdiff_t bytes);
size_t mapped_bytes();
// The requested bytes of all live blocks. It reads every record.
size_t live_bytes();

}  // namespace secheap::heap
