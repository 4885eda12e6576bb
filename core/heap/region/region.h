// A region is a stretch of address space with one way of keeping blocks: a bag, a chunk of spans, a huge
// block, an alias chunk. The page map leads from any address to its region.
#pragma once

#include "base/list.h"
#include "base/range_visitor.h"
#include "base/word_sieve.h"
#include "heap/region/block.h"
#include "os/address_map.h"

namespace secheap::heap {

enum class RegionKind : uint8_t {
  kBag,
  kSpans,
  kHugeBlock,
  kAliasChunk,
  kEmptyBlocks,
  kOther,  // It has no live block of its own.
};

class Region {
 public:
  // The block that `address` lies in or beside. Takes no lock.
  [[nodiscard]] virtual Block find(const void* address) const = 0;
  // The owner's first live block that starts after `after`, which is null or lies in this region.
  [[nodiscard]] virtual Block next_block(Owner /*owner*/, const void* /*after*/) const { return {}; }
  // The listed region that answers for an address which the page map leads here, or null.
  [[nodiscard]] virtual Region* part_at(const void* /*address*/) { return this; }
  virtual void mark_reported(const Block& /*block*/) {}
  // This freed block is still in use, so its memory must never serve another.
  virtual void leak(const Block& /*block*/) {}

  // For the sweep, beside threads that may be stopped anywhere. None takes a lock.
  // The addresses that it has reserved itself.
  [[nodiscard]] virtual AddressRange reservation() const { return {}; }
  // Its live blocks, as far as they lie in the range. It may add wiped memory between them.
  virtual void for_each_live_run(const char* /*from*/, const char* /*to*/, RangeVisitor /*visit*/) const {}
  // A word points here, so a block in the collection set has to go on waiting.
  virtual void pin(const char* /*address*/) {}

  // For regions whose blocks have neighbours that their addresses do not show. Each gives the live block to
  // blame, if there is one: for a broken front canary, and for a fault on a closed page.
  [[nodiscard]] virtual Block overflowing_into(const Block& /*block*/) const { return {}; }
  [[nodiscard]] virtual Block running_into(const char* /*address*/, bool /*is_write*/) const { return {}; }

  // Gives back its record and its memory, and takes no lock of the heap's. See heap/region/disposal.h.
  virtual void dispose() {}

  [[nodiscard]] RegionKind kind() const {
    return static_cast<RegionKind>(traits() & ~(kAltered | kReplaced));
  }
  [[nodiscard]] bool is_bag() const { return kind() == RegionKind::kBag; }

  // The program has changed the protection, advice or locking of a page here, which no later block may
  // inherit.
  void mark_altered() { traits_.fetch_or(kAltered, std::memory_order_relaxed); }
  [[nodiscard]] bool is_altered() const { return (traits() & kAltered) != 0; }
  // It has also mapped something else over one.
  void mark_replaced() { traits_.fetch_or(kAltered | kReplaced, std::memory_order_relaxed); }
  [[nodiscard]] bool is_replaced() const { return (traits() & kReplaced) != 0; }
  [[nodiscard]] bool is_unaltered_bag() const { return traits() == static_cast<uint8_t>(RegionKind::kBag); }

  Link<Region> region_link;

 protected:
  constexpr explicit Region(RegionKind kind) : traits_(static_cast<uint8_t>(kind)) {}
  ~Region() = default;

 private:
  static constexpr uint8_t kAltered = 0x80;
  static constexpr uint8_t kReplaced = 0x40;

  [[nodiscard]] uint8_t traits() const { return traits_.load(std::memory_order_relaxed); }

  std::atomic<uint8_t> traits_;

 public:
  uint8_t partition = 0;  // For spans and huge blocks: see heap/cache/partitions.h.
};

inline constinit os::AddressMap<Region> page_map;

// The region that keeps the records of an address, or null.
inline Region* region_at(const void* address) {
  Region* region = page_map.find(address);
  return region == nullptr ? nullptr : region->part_at(address);
}

// The block that `address` lies in or beside, in its slot or on its pages. Takes no lock and reports nothing.
inline Block find(const void* address) {
  const Region* region = page_map.find(address);
  return region == nullptr ? Block{} : region->find(address);
}

}  // namespace secheap::heap
