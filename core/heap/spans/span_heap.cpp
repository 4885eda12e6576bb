#include "heap/spans/span_heap.h"

#include "heap/slots/bag_store.h"
#include "heap/region/canary.h"
#include "heap/region/diagnosis.h"
#include "heap/spans/free_spans.h"
#include "heap/reclaim/activity.h"
#include "heap/cache/thread_cache.h"
#include "os/lock.h"
#include "quarantine/scrub.h"
#include "report/report.h"

namespace secheap::heap {
namespace {

constexpr size_t kMostDirtyBytes = kIs64Bit ? 32 * kMiB : 8 * kMiB;
// A block starts at one of at least this many offsets in its first page.
constexpr size_t kFewestOffsets = 4;

constinit os::Mutex span_mutex;
constinit FreeSpans free_spans;
constinit size_t growth_since_last_span = 0;
constinit GrowthWatch growth;
constinit Activity activity;
constinit uint32_t quarantined_bytes = 0;  // All that ever were. It wraps around.
constinit MergingQuarantine span_quarantine;

size_t pages_for(size_t bytes) { return align_up(bytes, os::kPageSize) / os::kPageSize; }

Span& span_of(const HeldBlock& held) {
  auto& chunk = *static_cast<SpanChunk*>(page_map.find(held.start));
  return *chunk.span_at(chunk.page_of(held.start));
}

void check(const HeldBlock& held, Noticed noticed) {
  if (const char* written = find_write(held.start, held.size, held.checksum)) {
    const Block block = span_of(held).block();
    report(write_to_freed(block, sums_freed_blocks() ? block.start : written, noticed));
  }
}

void let_go(const HeldBlock& held) {
  check(held, Noticed::kAtReuse);
  free_spans.put(span_of(held));
}

Span* take_span(size_t pages, Random& random) {
  const os::Lock lock(span_mutex);
  growth_since_last_span = 0;
  Span* span = free_spans.take(pages, random);
  return span == nullptr && free_spans.add_chunk(pages, random) ? free_spans.take(pages, random) : span;
}

// Makes the pages of a span that was free fit for use, and counts them as new memory where they are.
void prepare(const Span& span, bool zeroed) {
  count_in_use(static_cast<ptrdiff_t>(span.bytes()));
  check_dirty_pages(span);
  size_t reused = 0;
  span.chunk->for_each_dirty_run(span, [&](char* start, size_t size) {
    if (zeroed && !freed_bytes_must_be_zero()) wipe(start, size);
    reused += size;
  });
  if (os::kIsWindows && zeroed && !freed_bytes_must_be_zero())
    wipe(span.start(), span.bytes());  // See os::discard.
  if (reused < span.bytes()) purge_idle_bags(span.bytes() - reused);
}

}  // namespace

char* allocate_span(ThreadCache& cache, const Request& request) {
  const size_t step = larger(request.alignment, kCacheLine);
  const size_t pages = pages_for(smaller(kFewestOffsets * step, os::kPageSize) + request.size + 8);
  Span* span = take_span(pages, cache.random);
  if (span == nullptr) return nullptr;
  prepare(*span, request.zeroed);

  const size_t offsets =
      larger<size_t>(smaller(span->bytes() - request.size - 8, os::kPageSize - 1) / step, 1);
  const size_t choice = active_options().entropy_bits == 0 ? 0 : (request.draw & 0xFFFF) % offsets;
  span->offset = static_cast<uint16_t>(step * (1 + choice));
  span->size.store(static_cast<uint32_t>(request.size), std::memory_order_relaxed);
  span->owner = request.owner;
  span->canary = first_canary_byte(request.draw);
  span->stacks = {request.allocated_at, 0};
  span->reported.store(false, std::memory_order_relaxed);
  char* block = span->start() + span->offset;
  Canary(block, request.size, span->bytes() - span->offset, span->canary).place();
  span->state.store(SpanState::kLive, std::memory_order_release);
  return block;
}

bool extend_span(Span& span, size_t size) {
  if (size > kLargestSpanRequest) return false;
  Span* extra = nullptr;
  {
    const os::Lock lock(span_mutex);
    extra = free_spans.take_after(span, pages_for(span.offset + size + 8) - span.pages);
  }
  if (extra == nullptr) return false;
  prepare(*extra, false);
  const os::Lock lock(span_mutex);
  extra->state.store(SpanState::kNone, std::memory_order_relaxed);
  span.chunk->define(span.page(), span.pages + extra->pages, SpanState::kLive);
  return true;
}

void retire_span(ThreadCache& cache, Span& span, Retirement retirement) {
  if (span.state.exchange(SpanState::kFreed) != SpanState::kLive) {
    report_double_free(span.block(), Noticed::kAtFree);
    return;
  }
  span.stacks.freed = retirement.freed_at;
  if (retirement.leak) return;
  count_in_use(-static_cast<ptrdiff_t>(span.bytes()));
  const HeldBlock held{span.start(), span.bytes(), scrub(span.start(), span.bytes()), 0, 0};

  const os::Lock lock(span_mutex);
  // Without the quarantine it still holds the newest few, which delays their reuse.
  const bool quarantined = active_options().quarantine != 0;
  if ((quarantined || active_options().reuse_delay != 0) && span_quarantine.make_room()) {
    span_quarantine.add(held);
    quarantined_bytes += static_cast<uint32_t>(held.size);
    if (!span_quarantine.is_due()) return;
    span_quarantine.release(
        cache.random, quarantined ? configured_range() : ThresholdRange{}, true,
        [](const HeldBlock& block) { return FreeSpans::has_free_neighbour(span_of(block)); }, let_go);
  } else {
    free_spans.put(span);
  }
  if (free_spans.dirty_bytes() > kMostDirtyBytes) free_spans.purge(kMostDirtyBytes / 2);
}

void purge_free_spans(size_t bytes) {
  const os::Lock lock(span_mutex);
  free_spans.purge(free_spans.dirty_bytes() - smaller(bytes, free_spans.dirty_bytes()));
}

void purge_stale_spans(size_t bytes) {
  {
    const os::Lock lock(span_mutex);
    growth_since_last_span = smaller(growth_since_last_span + bytes, kChunkSize);
    if (growth_since_last_span < kChunkSize) return;
  }
  purge_free_spans(bytes);
}

void rest_span_quarantine() {
  const os::Lock lock(span_mutex);
  if (!growth.has_grown() || !activity.is_due_to_rest(quarantined_bytes)) return;
  span_quarantine.for_each([](const HeldBlock& held) {
    check(held, Noticed::kAtReuse);
    os::discard(held.start, held.size);
  });
}

void drain_span_quarantine() {
  const os::Lock lock(span_mutex);
  span_quarantine.drain(let_go);
}

void check_span_quarantine() {
  if (!span_mutex.try_lock()) return;
  span_quarantine.for_each([](const HeldBlock& held) { check(held, Noticed::kAtExit); });
  span_mutex.unlock();
}

void spans_at_fork(os::ForkStep step) { os::hold_across_fork(span_mutex, step); }

}  // namespace secheap::heap
