// An alias chunk is 2 MiB of a view, with a record for each page. Its first and last pages are never opened.
// Records are read without a lock. All changes need the arena's.
#pragma once

#include "base/bits.h"
#include "heap/alias/segment.h"
#include "heap/region/budgets.h"
#include "heap/region/single_use_space.h"

namespace secheap::heap::alias {

// Guesses whether a block will be freed, as a branch predictor would: from its size and the call before it.
// Where each run of open pages costs a mapping, blocks that stay must not alternate with blocks that go.
class LifetimePredictor {
 public:
  using Context = uint16_t;

  struct Guess {
    Context context;
    bool is_passing;
  };

  Guess on_allocation(size_t size) {
    const auto key = static_cast<uint32_t>(size << 8 | last_call_);
    const auto context = static_cast<Context>(key * 0x9E3779B1U >> (32 - kContextBits));
    last_call_ = size / 16 % 128;
    uint8_t& share = freed_share_[context];
    const bool is_passing = share > 100;
    share -= share / 16;
    return {context, is_passing};
  }

  void on_free(size_t size, Context context) {
    last_call_ = 128 + size / 16 % 128;
    freed_share_[context] = static_cast<uint8_t>(smaller(freed_share_[context] + 16, 255));
  }

 private:
  static constexpr unsigned kContextBits = 12;

  size_t last_call_ = 0;
  uint8_t freed_share_[1U << kContextBits]{};  // Of the context's recent blocks, in 256ths.
};

inline constexpr size_t kAliasChunkPages = kAliasChunkSize / kPageSize;

enum PageState : uint8_t {
  kUnused,     // Closed.
  kCandidate,  // Open, and waiting for its block.
  kLive,
  kFreed,
  kFreedButOpen,  // Its free is delayed, or there was no mapping left to close it with.
  kHeld,          // Freed and closed, and it still has its memory.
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

inline constexpr size_t kLargestRecordedSize = (size_t{1} << 20) - 1;
static_assert(sizeof(PageRecord) == 8 && kLargestSpanRequest <= kLargestRecordedSize);

class AliasChunk final : public Region {
 public:
  AliasChunk(View* view, char* base)
      : Region(kAliased),
        base_(base),
        view_(view),
        arena_(view->arena),
        is_shared_(view->segment != nullptr) {}

  // For a spent chunk, whose view may be gone.
  void destroy();
  // The chunk that answers for the address, or null.
  static AliasChunk* at(const void* address);

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override;
  // Both are in alias_arena.cpp, and take the arena's lock.
  void deallocate(const Block& block, const Deallocation& deallocation) override;
  bool resize(const Block& block, size_t size, bool must_stay) override;
  void dispose() override;
  void mark_reported(const Block& block) override;
  [[nodiscard]] bool has_own_pages(const Block& block) const override {
    return record(first_page_of(block)).state == kHeld;
  }

  // The next four are in blame.cpp. Among the live blocks, the first looks on the physical page of `block`.
  [[nodiscard]] Block overflowing_into(const Block& block) const override;
  [[nodiscard]] Block running_into(const char* address, bool is_write) const override;
  // Reports a broken canary among the two nearest live blocks on each side of the page. Needs the lock.
  void check_neighbours(size_t page);
  // Reports the write that has left a free slot other than zero. Needs the lock.
  void report_dirty_slot(const char* slot, size_t size) const;

  // Only while the chunk is not spent.
  [[nodiscard]] View& view() const { return *view_; }
  [[nodiscard]] size_t page_in_segment(size_t page) const {
    return static_cast<size_t>(base_ - view_->base) / kPageSize + page;
  }

  [[nodiscard]] bool is_shared() const { return is_shared_; }
  [[nodiscard]] char* page_start(size_t page) const { return base_ + page * kPageSize; }
  [[nodiscard]] size_t page_of(const void* address) const {
    return (address_of(address) - address_of(base_)) / kPageSize;
  }
  [[nodiscard]] size_t first_page_of(const Block& block) const { return page_of(block.start - 1); }
  [[nodiscard]] PageRecord record(size_t page) const {
    return std::bit_cast<PageRecord>(records_[page].load(std::memory_order_acquire));
  }
  void set_state(size_t page, PageState state);
  [[nodiscard]] size_t pages_of(PageRecord record) const {
    return is_shared_ ? 1 : static_cast<size_t>(record.extent);
  }
  [[nodiscard]] size_t room_of(size_t offset, size_t extent) const {
    return is_shared_ ? smaller(extent * kGrain - 1, kPageSize - offset) : extent * kPageSize - offset;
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
  void note_freed_at(size_t page, StackId stack);
  // Null when memory has run out.
  LifetimePredictor::Context* context_of(size_t page);

  size_t users = 1;  // Candidates, blocks, and whoever still takes pages from the chunk.
  Link<AliasChunk> link;

 private:
  void store(size_t page, PageRecord record) {
    records_[page].store(std::bit_cast<uint64_t>(record), std::memory_order_release);
  }
  [[nodiscard]] ptrdiff_t splits_to_open(size_t page, size_t count) const;
  Stacks* stacks_of(size_t page);

  char* base_;
  View* view_;
  AliasArena* arena_;
  bool is_shared_;
  std::atomic<uint64_t> owners_{0};  // A bit for each owner it ever had, modulo 64.
  std::atomic<Stacks*> stacks_{nullptr};
  LifetimePredictor::Context* contexts_ = nullptr;
  std::atomic<uint64_t> records_[kAliasChunkPages]{};
};

}  // namespace secheap::heap::alias
