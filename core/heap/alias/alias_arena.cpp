#include "heap/alias/alias_arena.h"

#include "heap/region/canary.h"
#include "heap/region/diagnosis.h"
#include "os/lock.h"
#include "os/system.h"
#include "quarantine/scrub.h"

namespace secheap::heap::alias {
namespace {

// Pages are opened this many at a time, less a guard where guards are light. Linux maps shared pages in
// aligned groups of 16 for each fault, so aligned runs need the fewest.
constexpr size_t kRunPages = 32;
constexpr size_t kLongestGap = 4;  // Closed pages before a block of several pages.
constexpr size_t kMostHeldPages = 4096;

bool uses_entropy() { return active_options().entropy_bits != 0; }

// A page has several places for a slot, so fewer pages give the 2^E candidates. Where each run of open pages
// costs a mapping, it matters that blocks of one age lie together.
size_t candidates_for(size_t band_grains) {
  const size_t slots = size_t{1} << active_options().entropy_bits;
  const size_t pages = slots * std::bit_ceil(band_grains) / kGrainsPerPage;
  return larger<size_t>(smaller(mapping_budget.closes_lightly() ? 2 * pages : pages, slots), 1);
}

// For all arenas together: the records of about 100,000 blocks, or of a million under guard_all.
size_t most_spent_chunks() { return active_options().guard_all != 0 ? 4096 : 256; }

}  // namespace

char* AliasArena::allocate(const Request& request, Random& random) {
  const SlotShape shape{(request.size + 2 + kGrain - 1) / kGrain, request.alignment / kGrain};
  const os::Lock lock(mutex);
  if (active_options().guard_all != 0 && mapping_budget.closes_lightly() &&
      request.size + request.alignment <= kPageSize)
    return allocate_at_page_end(request);
  if (request.sampled || active_options().guard_all != 0 || shape.alignment + shape.grains > kGrainsPerPage)
    return allocate_pages(request, random);
  size_t band = 0;
  while (band + 1 < kBands && kBandGrains[band] < shape.step()) ++band;
  if (mapping_budget.closes_lightly())
    return allocate_in_page(band, bands_[band].lasting, shape, request, random);

  const auto [context, is_passing] = lifetimes_.on_allocation(request.size);
  char* block = allocate_in_page(band, is_passing ? bands_[band].passing : bands_[band].lasting, shape,
                                 request, random);
  if (AliasChunk* chunk = AliasChunk::at(block)) {
    if (LifetimePredictor::Context* noted = chunk->context_of(chunk->page_of(block))) *noted = context;
  }
  return block;
}

bool AliasArena::add_candidates(size_t band, Stream& stream) {
  const os::SignalBlock no_fork;
  Band* shared = band + 1 < kBands ? &bands_[band] : nullptr;
  Page& next = stream.next;
  if ((next.chunk == nullptr || next.index >= kAliasChunkPages - 1) && !advance(next, shared)) return false;

  AliasChunk& chunk = *next.chunk;
  Segment* segment = chunk.view().segment;
  const bool guarded = mapping_budget.closes_lightly() && active_options().guard_pages != 0;
  const size_t count = smaller(kRunPages - next.index % kRunPages, kAliasChunkPages - 1 - next.index);
  if (!chunk.open(next.index, count)) return false;
  // Until a chunk is spent, pages get their memory as they are used, which spares a short-lived process.
  if (segment == nullptr && !spent_.empty()) os::populate(chunk.page_start(next.index), count * kPageSize);
  for (const size_t end = next.index + count; next.index < end; ++next.index) {
    if (!stream.candidates.make_room()) return false;
    stream.candidates.push(next);
    chunk.set_state(next.index, kCandidate);
    ++chunk.users;
    if (segment != nullptr) segment->promised += kBandGrains[band];
  }
  if (guarded) ++next.index;
  return true;
}

char* AliasArena::allocate_in_page(size_t band, Stream& stream, SlotShape shape, const Request& request,
                                   Random& random) {
  os::Array<Page>& candidates = stream.candidates;
  const uint32_t draw = uses_entropy() ? request.draw : 0;
  const size_t window = candidates_for(kBandGrains[band]);
  for (;;) {
    while (candidates.size() < window) {
      if (!add_candidates(band, stream)) return nullptr;
    }
    // The newest wait their turn, so that the choice is no wider than it has to be.
    Page& pick = candidates[random.below(window)];
    const auto [chunk, page] = pick;
    pick = candidates[smaller(window, candidates.size() - 1)];
    for (size_t at = window + 1; at < candidates.size(); ++at) candidates[at - 1] = candidates[at];
    candidates.pop();

    Segment* segment = chunk->view().segment;
    if (segment == nullptr) return chunk->place(page, any_slot(shape, draw) * kGrain, 1, request);
    segment->promised -= kBandGrains[band];
    if (const size_t first = segment->take_slot(chunk->page_in_segment(page), shape, draw))
      return occupy_slot(*chunk, page, first, shape.grains, request);
    if (!chunk->close(page, 1)) return nullptr;
    chunk->set_state(page, kUnused);
    leave(*chunk);
  }
}

char* AliasArena::occupy_slot(AliasChunk& chunk, size_t page, size_t first, size_t grains,
                              const Request& request) {
  char* slot = chunk.page_start(page) + first * kGrain - 1;
  const size_t size = chunk.room_of(first * kGrain, grains) + 1;
  // A rehearsal wipes only now.
  const bool was_wiped = freed_bytes_must_be_zero() && !violation_policy().never_stops;
  const bool is_dirty = was_wiped && !is_zero(slot, size);
  if (is_dirty) chunk.report_dirty_slot(slot, size);
  if (is_dirty || (!was_wiped && (request.zeroed || wipes_freed_blocks()))) wipe(slot, size);
  return chunk.place(page, first * kGrain, grains, request);
}

// Each candidate has its physical page to itself, and the next page of the view stays closed.
bool AliasArena::add_guarded_candidates(Band& band) {
  const os::SignalBlock no_fork;
  auto& [next, candidates] = band.lasting;
  if ((next.chunk == nullptr || next.index >= kAliasChunkPages - 1) && !advance(next, &band)) return false;
  AliasChunk& chunk = *next.chunk;
  const size_t end = smaller(align_up(next.index + 1, 2 * kRunPages), kAliasChunkPages - 1);
  for (; next.index < end; ++next.index) {
    if (!chunk.view().segment->take_page(chunk.page_in_segment(next.index))) continue;
    if (!candidates.make_room() || !chunk.open(next.index, 1)) return false;
    candidates.push(next);
    chunk.set_state(next.index++, kCandidate);
    ++chunk.users;
  }
  return true;
}

// For guard_all, which leaves the bands unused. A private page would have to be made, zeroed and given back
// for each block, which takes nearly twice as long.
char* AliasArena::allocate_at_page_end(const Request& request) {
  os::Array<Page>& candidates = bands_[0].lasting.candidates;
  while (candidates.size() == 0) {
    if (!add_guarded_candidates(bands_[0])) return nullptr;
  }
  const auto [chunk, page] = candidates.pop();
  const size_t first = align_down(kPageSize - request.size, request.alignment) / kGrain;
  return occupy_slot(*chunk, page, first, kGrainsPerPage + 1 - first, request);
}

char* AliasArena::allocate_pages(const Request& request, Random& random) {
  const size_t bytes = request.bytes_before_guard();
  // A sampled block ends close to the guard behind it.
  const size_t offset =
      request.sampled
          ? (align_down(0 - bytes, request.alignment) - 1) % kPageSize + 1
          : request.alignment * (1 + (uses_entropy() ? random.below(kPageSize / request.alignment) : 0));
  const size_t pages = align_up(offset + bytes, kPageSize) / kPageSize;
  const size_t gap = 1 + (uses_entropy() ? random.below(kLongestGap) : 0);
  Page& next = next_large_;
  if ((next.chunk == nullptr || next.index + gap + pages >= kAliasChunkPages) && !advance(next, nullptr))
    return nullptr;
  const size_t page = next.index + gap;
  next.index = page + pages;
  if (!next.chunk->open(page, pages)) return nullptr;
  ++next.chunk->users;
  return next.chunk->place(page, offset, pages, request);
}

void AliasChunk::deallocate(const Block& block, const Deallocation& deallocation) {
  arena_->deallocate(*this, block, deallocation);
}

void AliasArena::deallocate(AliasChunk& chunk, const Block& block, const Deallocation& deallocation) {
  const os::Lock lock(mutex);
  const size_t page = chunk.first_page_of(block);
  const PageRecord record = chunk.record(page);
  if (record.state != kLive && !deallocation.ends_delay()) return report_double_free(block, Noticed::kAtFree);
  if (active_options().neighbour_checks != 0 && active_options().canaries != 0) chunk.check_neighbours(page);
  if (!mapping_budget.closes_lightly() && chunk.pages_of(record) == 1) {
    if (const LifetimePredictor::Context* context = chunk.context_of(page))
      lifetimes_.on_free(block.size, *context);
  }
  chunk.note_freed_at(page, deallocation.freed_at);
  if (deallocation.begins_delay()) return chunk.set_state(page, kFreedButOpen);
  const bool keeps_contents = violation_policy().never_stops;
  // A child that is forked from here on gets the page as its record says, so the wipe comes first. The record
  // comes next, for a thread that faults on the page at once.
  if (chunk.is_shared() && wipes_freed_blocks() && !keeps_contents) wipe(block.start - 1, block.room + 1);
  chunk.set_state(page, kFreed);
  if (!chunk.close(page, chunk.pages_of(record), keeps_contents)) {
    chunk.set_state(page, kFreedButOpen);
    if (!chunk.is_shared() && wipes_freed_blocks()) wipe(block.start, block.size);
    release({&chunk, page}, false);
  } else if (keeps_contents && !deallocation.leak && held_.make_room()) {
    hold({&chunk, page});
  } else {
    release({&chunk, page}, !deallocation.leak);
  }
}

bool AliasChunk::resize(const Block& block, size_t size, bool must_stay) {
  const os::Lock lock(arena_->mutex);
  if (size >= block.room || size > kLargestRecordedSize) return size == block.size;
  // A block that moves leaves less slack for an overflow to hide in.
  const size_t most_slack = is_shared_ ? larger(block.room / 2, 2 * kGrain) : kPageSize;
  if (!must_stay && size < block.size && block.room - size > most_slack) return false;
  PageRecord changed = record(first_page_of(block));
  if (changed.state != kLive) return false;
  move_canary(block, size, block.room);
  changed.size = size & kLargestRecordedSize;
  store(first_page_of(block), changed);
  return true;
}

// The block's addresses are never used again, so its memory need not wait for a sweep.
void AliasArena::release(Page page, bool reuse_slot) {
  AliasChunk& chunk = *page.chunk;
  const PageRecord record = chunk.record(page.index);
  if (chunk.is_shared() && reuse_slot && active_options().guard_all != 0) {
    chunk.view().segment->free_page(chunk.page_in_segment(page.index));
  } else if (chunk.is_shared() && reuse_slot) {
    chunk.view().segment->free_slot(chunk.page_in_segment(page.index), static_cast<size_t>(record.grain) + 1,
                                    static_cast<size_t>(record.extent));
  }
  leave(chunk);
}

// In an audit or a rehearsal the program goes on after a fault, and should find what it left there.
void AliasArena::hold(Page page) {
  page.chunk->set_state(page.index, kHeld);
  held_.push(page);
  held_pages_ += page.chunk->pages_of(page.chunk->record(page.index));
  const size_t most = larger(kMostHeldPages / sharers_, kAliasChunkPages);
  if (held_pages_ <= most) return;

  size_t gone = 0;
  for (; held_pages_ > most / 2 && gone + 1 < held_.size(); ++gone) {
    const auto [chunk, index] = held_[gone];
    const size_t pages = chunk->pages_of(chunk->record(index));
    held_pages_ -= pages;
    chunk->set_state(index, kFreed);
    // A fault may have opened it again. Private pages were only protected, which split their mapping.
    const bool closed = chunk->view().close(chunk->page_start(index), pages * kPageSize);
    if (closed && mapping_budget.closes_lightly() && !chunk->is_shared())
      os::protect(chunk->page_start(index), pages * kPageSize, os::Access::kReadWrite);
    release(held_[gone], closed);
  }
  for (size_t at = gone; at < held_.size(); ++at) held_[at - gone] = held_[at];
  held_.truncate(held_.size() - gone);
}

// How an arena's chunks, views and segments come and go.

// The oldest segment with room is used first, so that the newer ones can empty and go.
View* AliasArena::add_view(Band* shared) {
  const size_t size = View::next_size();
  Segment* segment = shared == nullptr ? nullptr : shared->segments.first();
  while (segment != nullptr && (segment->size() < size || !segment->has_room())) segment = segment->link.next;
  if (segment == nullptr && shared != nullptr) {
    if (!mapping_budget.take(1, MappingBudget::Need::kToAllocate)) return nullptr;
    segment = Segment::create(size);
    if (segment == nullptr) return nullptr;
    regions_.usage.count_mapped(static_cast<ptrdiff_t>(size));
    segment->band = static_cast<size_t>(shared - bands_);
    shared->segments.push_back(segment);
  }
  View* view = View::create(*this, segment, segment == nullptr ? size : segment->size());
  if (view == nullptr) return nullptr;
  if (segment != nullptr) ++segment->views;
  if (segment == nullptr) regions_.usage.count_mapped(static_cast<ptrdiff_t>(size));
  views_.push_back(view);
  return view;
}

void AliasArena::remove(View& view) {
  const os::SignalBlock no_fork;
  Segment* segment = view.segment;
  views_.remove(&view);
  if (segment == nullptr) regions_.usage.count_mapped(-static_cast<ptrdiff_t>(view.size));
  view.destroy();
  if (segment == nullptr || --segment->views != 0) return;
  // A band's first two may take turns, and the one that is idle should not have to be made again.
  const Segment* before = segment->link.previous;
  if ((before == nullptr || before->link.previous == nullptr) && segment->size() == View::next_size()) return;
  bands_[segment->band].segments.remove(segment);
  regions_.usage.count_mapped(-static_cast<ptrdiff_t>(segment->size()));
  segment->destroy();
  mapping_budget.give_back(1);
}

bool AliasArena::advance(Page& next, Band* shared) {
  AliasChunk* last = next.chunk;
  char* base = last == nullptr ? nullptr : last->page_start(kAliasChunkPages);
  View* view = last == nullptr ? nullptr : &last->view();
  if (view == nullptr || base == view->base + view->size) {
    view = add_view(shared);
    if (view == nullptr) return false;
    base = view->base;
  }
  auto* chunk = os::create<AliasChunk>(view, base);
  if (chunk == nullptr) return false;
  single_use_space.claim(base, kAliasChunkSize, chunk);
  regions_.add(*chunk);
  next = {chunk, 1};
  if (last != nullptr) leave(*last);
  return true;
}

void AliasArena::leave(AliasChunk& chunk) {
  if (--chunk.users != 0) return;
  regions_.remove(chunk);
  if (View& view = chunk.view(); --view.chunks_left == 0) remove(view);
  spent_.push_back(&chunk);
  if (spent_count_ < most_spent_chunks() / sharers_) {
    ++spent_count_;
  } else {
    spent_.pop_front()->destroy();
  }
}

void AliasArena::verify() {
  const os::Lock lock(mutex);
  for_each_view([](const View& view) {
    size_t unspent = 0;
    for (const char* at = view.base; at < view.base + view.size; at += kAliasChunkSize) {
      const AliasChunk* chunk = AliasChunk::at(at);
      if (chunk == nullptr || chunk->users == 0) continue;
      ++unspent;
      size_t users = 0;
      for (size_t page = 0; page < kAliasChunkPages; ++page)
        users += chunk->record(page).state == kLive || chunk->record(page).state == kCandidate ? 1 : 0;
      SECHEAP_REQUIRE(users <= chunk->users && !chunk->is_open(0) && !chunk->is_open(kAliasChunkPages - 1));
    }
    SECHEAP_REQUIRE(unspent <= view.chunks_left);
  });
}

}  // namespace secheap::heap::alias
