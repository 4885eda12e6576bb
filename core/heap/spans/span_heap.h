// The process's one heap of spans, behind one lock. Wiping and checking happen outside it where they can.
#pragma once

#include "heap/region/request.h"
#include "heap/spans/span_chunk.h"

namespace secheap::heap {

// Two of the largest fit into a chunk.
inline constexpr size_t kLargestSpanRequest = (kChunkPages / 2 - 3) * os::kPageSize;

constexpr bool fits_span(const Request& request) {
  return request.size <= kLargestSpanRequest && request.alignment <= os::kPageSize;
}

// Null when memory has run out.
char* allocate_span(ThreadCache& cache, const Request& request);
void retire_span(ThreadCache& cache, Span& span, Retirement retirement);
// Grows a live span into the free one after it, so that its block can have this size.
bool extend_span(Span& span, size_t size);

// Gives back the memory of about this many bytes of free spans.
void purge_free_spans(size_t bytes);
// As the rest of the heap grows: the same, once it has grown for a while with no span allocated.
void purge_stale_spans(size_t bytes);
// If few spans have been freed of late, those in the quarantine give their pages back. They must be wiped.
void rest_span_quarantine();
// Releases all that is quarantined, when memory has run out.
void drain_span_quarantine();
// Checks the quarantined spans for writes. Waits for no lock.
void check_span_quarantine();

void spans_at_fork(os::ForkStep step);

}  // namespace secheap::heap
