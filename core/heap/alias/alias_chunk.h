// An alias chunk is 2 MiB of a view, with a record for each page. Its first and last pages are never opened.
// Records are read without a lock. All changes need the arena's.
#pragma once

#include "heap/alias/lifetimes.h"
#include "heap/alias/view.h"
#include "heap/region/mapping_budget.h"
#include "heap/region/single_use_space.h"

namespace secheap::heap::alias {

inline constexpr size_t kAliasChunkPages = kAliasChunkSize / os::kPageSize;

enum PageState : uint8_t {
  kUnused,     // Closed.
  kCandidate,  // Open, and waiting for its block.
  kLive,
  kFreed,
  kFreedButOpen,  // There was no mapping left to close it with. Its memory is never used again.
  kTail,          // A later page of a block. `size` says how many pages back the first one is.
};

struct PageRecord {
  uint64_t state : 3;
  uint64_t reported : 1;  // See Block::reported.
  uint64_t canary : 7;    // Without its top bit, which is always set.
  uint64_t grain : 8;     // The block starts this many grains, and one more, into the page.
  uint64_t extent : 9;    // The grains of its slot in a segment, or else its pages.
  uint64_t size : 20;
  uint64_t owner : 16;
};

class AliasChunk final : public Region {
 public:
  AliasChunk() : Region(RegionKind::kAliasChunk) {}

  // Null when memory has run out.
  static AliasChunk* create(View& view, char* base);
  // For a spent one, whose view may be gone.
  void destroy();
  // The chunk that answers for the address, or null.
  static AliasChunk* at(const void* address);

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override;
  [[nodiscard]] Block overflowing_into(const Block& block) const override;
  [[nodiscard]] Block running_into(const char* address, bool is_write) const override;
  void dispose() override;
  void mark_reported(const Block& block) override;

  // Only while the chunk is not spent.
  [[nodiscard]] View& view() const { return *view_; }
  [[nodiscard]] size_t page_in_segment(size_t page) const {
    return static_cast<size_t>(base_ - view_->base) / os::kPageSize + page;
  }

  [[nodiscard]] AliasArena& arena() const { return *arena_; }
  [[nodiscard]] bool is_shared() const { return is_shared_; }
  [[nodiscard]] char* page_start(size_t page) const { return base_ + page * os::kPageSize; }
  [[nodiscard]] size_t page_of(const void* address) const {
    return (address_of(address) - address_of(base_)) / os::kPageSize;
  }
  [[nodiscard]] size_t first_page_of(const Block& block) const { return page_of(block.start - 1); }
  [[nodiscard]] PageRecord record(size_t page) const {
    return std::bit_cast<PageRecord>(records_[page].load(std::memory_order_acquire));
  }
  void set_state(size_t page, PageState state);
  [[nodiscard]] size_t pages_of(PageRecord record) const {
    return is_shared_ ? 1 : static_cast<size_t>(record.extent);
  }
  // The block that has the page.
  [[nodiscard]] Block block_at(size_t page) const;
  [[nodiscard]] bool is_open(size_t page) const;

  // Both keep the count of mappings. False after a fallback.
  [[nodiscard]] bool open(size_t page, size_t count);
  [[nodiscard]] bool close(size_t page, size_t count, bool keep_contents = false);
  // Opens in a fresh mapping of the view what the records say is open.
  [[nodiscard]] bool open_again() const;

  // Makes open pages a live block, `offset` bytes into the first.
  char* place(size_t page, size_t offset, size_t extent, const Request& request);
  bool resize(const Block& block, size_t size, bool must_stay);
  void note_freed_at(size_t page, StackId stack);
  // Null when memory has run out.
  LifetimePredictor::Context* context_of(size_t page);

  size_t users = 1;  // Its candidates and its blocks, and whoever still takes pages from it.
  Link<AliasChunk> link;

 private:
  void store(size_t page, PageRecord record) {
    records_[page].store(std::bit_cast<uint64_t>(record), std::memory_order_release);
  }
  [[nodiscard]] ptrdiff_t splits_to_open(size_t page, size_t count) const;
  Stacks* stacks_of(size_t page);

  char* base_ = nullptr;
  View* view_ = nullptr;
  AliasArena* arena_ = nullptr;
  bool is_shared_ = false;
  std::atomic<uint64_t> owners_{0};  // A bit for each owner it ever had, modulo 64.
  std::atomic<Stacks*> stacks_{nullptr};
  LifetimePredictor::Context* contexts_ = nullptr;
  std::atomic<uint64_t> records_[kAliasChunkPages]{};
};

}  // namespace secheap::heap::alias
