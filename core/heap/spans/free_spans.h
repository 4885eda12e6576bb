// The free spans, by length. Its user holds the lock.
#pragma once

#include "base/random.h"
#include "heap/spans/span_chunk.h"

namespace secheap::heap {

class FreeSpans {
 public:
  constexpr explicit FreeSpans(Regions& regions) : regions_(regions) {}

  // Cuts a span from either end of one of the four best fits, or of a new chunk. Its second page starts at a
  // multiple of `alignment` pages. Null when memory has run out.
  Span* take(size_t pages, size_t alignment, Random& random);
  // Cuts the `pages` that follow `span`, for it to absorb. Null if they are not free.
  Span* take_after(const Span& span, size_t pages);
  // Frees a span and coalesces it with its neighbours.
  void put(Span& span);

  // Takes no lock.
  [[nodiscard]] size_t dirty_bytes() const { return dirty_bytes_.load(std::memory_order_relaxed); }
  // Gives back the longest free spans' pages until at most `keep` bytes are dirty, and chunks that are all
  // free.
  void purge(size_t keep);
  // As in heap/slots/bag_pool.h.
  void keep_chunks() { keeps_chunks_ = true; }
  bool release_chunks();

  // Checks for writes, and lowers `budget` by the bytes read.
  void check_at_exit(size_t& budget) const;
  void verify() const;

  static bool has_free_neighbour(const Span& span);

 private:
  Span* choose(size_t pages, Random& random, bool& from_end);
  bool add_chunk(size_t pages, Random& random);
  void insert(SpanChunk& chunk, size_t page, size_t pages);
  void remove(Span& span);
  Span& cut(Span& free, size_t page, size_t pages);
  void purge_span(Span& span);
  void release(SpanChunk& chunk);
  void count_dirty(size_t change) { dirty_bytes_.store(dirty_bytes() + change, std::memory_order_relaxed); }

  Regions& regions_;
  std::atomic<size_t> dirty_bytes_{0};
  size_t chunk_count_ = 0;
  std::atomic<bool> keeps_chunks_{false};
  List<Span, &Span::link> by_length_[kChunkPages];
};

// Reports a write to the pages of a span that was free.
void check_dirty_pages(const Span& span, Noticed noticed);

}  // namespace secheap::heap
