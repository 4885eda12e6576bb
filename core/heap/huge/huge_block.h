// A huge block has a reservation to itself, and ends close to the guard behind it. A sampled block of any
// size is kept in the same way.
#pragma once

#include "config/active.h"
#include "heap/huge/page_cache.h"
#include "heap/region/regions.h"
#include "heap/region/request.h"

namespace secheap::heap {

class HugeBlock final : public Region {
 public:
  HugeBlock() : Region(RegionKind::kHugeBlock) {}

  // False when memory has run out.
  bool map(const Request& request, PageCache& page_cache);
  // False if it was not live.
  bool mark_freed(StackId freed_at);
  // Makes a freed block's pages inaccessible.
  void close_body(PageCache& page_cache);
  // Takes it out of the page map, and gives back its addresses.
  void unmap();

  // In place. Unless `must_stay` is set it may refuse a size for which the block had better move.
  bool resize(const Block& block, size_t size, bool must_stay);
  // Takes the contents of another huge block, by moving its pages if it can. This one is new.
  void take_contents(HugeBlock& from, const Block& block);

  [[nodiscard]] char* start() const { return start_; }
  [[nodiscard]] size_t body_size() const { return static_cast<size_t>(body_end_ - body()); }
  [[nodiscard]] size_t reserved() const { return reserved_; }
  [[nodiscard]] bool is_sampled() const { return sampled_; }
  [[nodiscard]] bool is_leaked() const { return is_leaked_; }
  [[nodiscard]] bool has_cached_pages() const { return has_cached_pages_; }

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override {
    return after == nullptr && owner == owner_ ? find(start_) : Block{};
  }
  void mark_reported(const Block& /*block*/) override { reported_.store(true, std::memory_order_relaxed); }
  void leak(const Block& /*block*/) override { is_leaked_ = !violation_policy().samples_densely; }
  void dispose() override { os::destroy(this); }

  [[nodiscard]] AddressRange reservation() const override { return {address_of(base_), reserved_}; }
  void for_each_live_run(const char* from, const char* to, RangeVisitor visit) const override {
    const Block block = find(start_);
    if (block.state == BlockState::kLive)
      visit(larger<const char*>(from, start_), smaller<const char*>(to, start_ + block.size));
  }
  void pin(const char* address) override {
    if (is_unmarked && static_cast<size_t>(address - start_) <= size_.load(std::memory_order_relaxed))
      is_unmarked = false;
  }

  Link<HugeBlock> waiting_link;
  size_t waiting_charge = 0;
  bool is_unmarked = false;  // In the collection set, and no pointer to it was found yet.

 private:
  enum class Fence : uint8_t { kLight, kUncommitted, kNone };

  [[nodiscard]] char* body() const { return align_down(start_ - 1, os::kPageSize); }
  [[nodiscard]] char* last_page() const { return base_ + reserved_ - os::kPageSize; }
  [[nodiscard]] bool suits(size_t size, size_t old_size) const;
  bool reserve();
  bool open_body();
  void close(char* from, char* to) const;

  char* base_ = nullptr;
  size_t reserved_ = 0;
  char* start_ = nullptr;
  char* body_end_ = nullptr;  // The body is the pages that are accessible.
  std::atomic<size_t> size_{0};
  std::atomic<bool> live_{false};
  std::atomic<bool> reported_{false};
  std::atomic<bool> is_leaked_{false};
  bool sampled_ = false;
  bool has_cached_pages_ = false;
  bool has_grown_ = false;
  bool has_given_pages_ = false;
  bool is_single_use_ = false;
  Fence fence_ = Fence::kNone;
  uint8_t canary_ = 0;
  Owner owner_ = 0;
  Stacks stacks_;
};

}  // namespace secheap::heap
