// The free spans, by length. Its user holds the lock.
#pragma once

#include "base/random.h"
#include "heap/spans/span_chunk.h"

namespace secheap::heap {

class FreeSpans {
 public:
  // Cuts a span from either end of one of the four best fits. Null if nothing fits.
  Span* take(size_t pages, Random& random);
  // Cuts the `pages` that follow `span`, for it to absorb. Null if they are not free.
  Span* take_after(const Span& span, size_t pages);
  // Frees a span and coalesces it with its neighbours.
  void put(Span& span);
  // Maps a chunk. Its random guard lies where it splits no span of this length.
  bool add_chunk(size_t pages, Random& random);

  [[nodiscard]] size_t dirty_bytes() const { return dirty_bytes_; }
  // Gives back the longest free spans' pages until at most `keep` bytes are dirty, and chunks that are all
  // free.
  void purge(size_t keep);

  static bool has_free_neighbour(const Span& span);

 private:
  void insert(SpanChunk& chunk, size_t page, size_t pages);
  void remove(Span& span);
  Span& cut(Span& free, size_t pages, bool from_end);
  void purge_span(Span& span);

  List<Span, &Span::link> by_length_[kChunkPages];
  size_t dirty_bytes_ = 0;
};

// Reports a write to the pages of a span that was free.
void check_dirty_pages(const Span& span);

}  // namespace secheap::heap
