#include "heap/spans/span_chunk.h"

namespace secheap::heap {

size_t Span::page() const { return static_cast<size_t>(this - chunk->spans_); }
char* Span::start() const { return chunk->base() + page() * os::kPageSize; }

Block Span::block() const {
  const bool live = state.load(std::memory_order_acquire) == SpanState::kLive;
  return {live ? BlockState::kLive : BlockState::kFreed,
          owner,
          start() + offset,
          size.load(std::memory_order_relaxed),
          stacks,
          live ? bytes() - offset : size.load(std::memory_order_relaxed) + size_t{1},
          canary,
          reported.load(std::memory_order_relaxed)};
}

Span& SpanChunk::define(size_t page, size_t pages, SpanState state) {
  for (size_t at = page; at < page + pages; ++at)
    first_page_[at].store(static_cast<uint16_t>(page), std::memory_order_relaxed);
  Span& span = spans_[page];
  span.chunk = this;
  span.pages = static_cast<uint16_t>(pages);
  span.state.store(state, std::memory_order_release);
  return span;
}

Span* SpanChunk::span_at(size_t page) {
  const size_t first = first_page_[page].load(std::memory_order_relaxed);
  return first == 0 ? nullptr : &spans_[first];
}

Block SpanChunk::former_block(const void* address, size_t from) const {
  for (size_t page = page_of(address); page >= from; --page) {
    if (spans_[page].offset == 0) continue;
    const Block block = spans_[page].block();
    if (address_of(address) - address_of(block.start) <= block.size) return block;
  }
  return {BlockState::kVacant};
}

Block SpanChunk::find(const void* address) const {
  const size_t first = first_page_[page_of(address)].load(std::memory_order_relaxed);
  if (first == 0) return {BlockState::kVacant};
  const SpanState state = spans_[first].state.load(std::memory_order_acquire);
  return state == SpanState::kLive || state == SpanState::kFreed ? spans_[first].block()
                                                                 : former_block(address, first);
}

Block SpanChunk::next_block(Owner owner, const void* after) const {
  for (size_t page = after == nullptr ? 1 : page_of(after) + 1; page < kChunkPages; ++page) {
    const Span& span = spans_[page];
    if (span.state.load(std::memory_order_acquire) == SpanState::kLive && span.owner == owner)
      return span.block();
  }
  return {};
}

void SpanChunk::for_each_live_run(const char* from, const char* to, RangeVisitor visit) const {
  for (size_t page = page_of(from); page <= page_of(to - 1); ++page) {
    const size_t first = first_page_[page].load(std::memory_order_relaxed);
    if (spans_[first].state.load(std::memory_order_acquire) != SpanState::kLive) continue;
    const Block block = spans_[first].block();
    visit(larger<const char*>(from, block.start), smaller<const char*>(to, block.start + block.size));
    page = larger(page, page_of(block.start + block.size));
  }
}

void SpanChunk::pin(const char* address) {
  if (Span* span = span_at(page_of(address)); span != nullptr && span->is_unmarked) span->is_unmarked = false;
}

void SpanChunk::dispose() {
  unmap();
  os::destroy(this);
}

void SpanChunk::leak_pages(const char* start, size_t size) {
  for (size_t page = page_of(start); page <= page_of(start + size - 1); ++page) leaked_[page] = true;
  has_leaked_pages_ = true;
}

bool SpanChunk::is_leaked(const char* start, size_t size) const {
  if (!has_leaked_pages()) return false;
  for (size_t page = page_of(start); page <= page_of(start + size - 1); ++page) {
    if (leaked_[page]) return true;
  }
  return false;
}

void SpanChunk::mark_reported(const Block& block) {
  if (Span* span = span_at(page_of(block.start))) span->reported.store(true, std::memory_order_relaxed);
}

}  // namespace secheap::heap
