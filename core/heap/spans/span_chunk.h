// A chunk of spans: runs of pages that are split and coalesced, for blocks of middle size. As in dnmalloc,
// their records and the table that leads to them lie out of band.
#pragma once

#include "heap/region/chunk.h"

namespace secheap::heap {

class SpanChunk;

enum class SpanState : uint8_t { kNone, kFree, kTaken, kLive, kFreed };

// The record of the span that starts at one page. After the span has gone it still describes the last block
// that started there, so that a late misuse gets its name.
struct Span {
  Link<Span> link;  // In the free list for its length, or among those that wait for a sweep.
  SpanChunk* chunk;
  uint16_t pages;
  std::atomic<SpanState> state;
  std::atomic<bool> reported;
  uint16_t offset;  // Of the block in the span. Zero if none ever started here.
  Owner owner;
  std::atomic<uint32_t> size;
  uint8_t canary;
  bool is_unmarked;  // In the collection set, and no pointer to it was found yet.
  bool is_purged;
  Stacks stacks;

  [[nodiscard]] size_t page() const;
  [[nodiscard]] char* start() const;
  [[nodiscard]] size_t bytes() const { return pages * os::kPageSize; }
  [[nodiscard]] Block block() const;
};

class SpanChunk final : public Chunk {
 public:
  SpanChunk() : Chunk(RegionKind::kSpans) {}

  // Makes pages [page, page + pages) one span.
  Span& define(size_t page, size_t pages, SpanState state);
  // Null on a guard page.
  [[nodiscard]] Span* span_at(size_t page);

  [[nodiscard]] Block find(const void* address) const override;
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override;
  void mark_reported(const Block& block) override;
  void leak(const Block& block) override { leak_pages(block.start, block.size + 1); }
  void dispose() override;
  void for_each_live_run(const char* from, const char* to, RangeVisitor visit) const override;
  void pin(const char* address) override;

  [[nodiscard]] size_t page_of(const void* address) const {
    return (address_of(address) - address_of(base())) / os::kPageSize;
  }

  // Calls visit(start, size) for each run of the span's pages that has been used since it was last given
  // back.
  template <class Visit>
  void for_each_dirty_run(const Span& span, Visit visit) const {
    const size_t end = span.page() + span.pages;
    for (size_t from = span.page(), to = from; from < end; from = ++to) {
      while (to < end && dirty_[to]) ++to;
      if (to > from) visit(base() + from * os::kPageSize, (to - from) * os::kPageSize);
    }
  }
  void set_dirty(const Span& span, bool dirty) {
    std::memset(&dirty_[span.page()], dirty ? 1 : 0, span.pages);
  }

  void leak_pages(const char* start, size_t size);
  [[nodiscard]] bool has_leaked_pages() const { return has_leaked_pages_.load(std::memory_order_relaxed); }
  [[nodiscard]] bool is_leaked(const char* start, size_t size) const;

  // The last block that covered the address, among those that started at page `from` or later.
  [[nodiscard]] Block former_block(const void* address, size_t from) const;

  size_t busy_spans = 0;  // Those that are not free.

 private:
  friend struct Span;

  std::atomic<uint16_t> first_page_[kChunkPages]{};  // Of the span that each page is in; zero for a guard.
  bool dirty_[kChunkPages]{};
  std::atomic<bool> has_leaked_pages_{false};
  std::atomic<bool> leaked_[kChunkPages]{};
  Span spans_[kChunkPages]{};
};

}  // namespace secheap::heap
