// How an arena's chunks, views and segments come and go.
#include "heap/alias/alias_arena.h"
#include "os/signal_block.h"

namespace secheap::heap::alias {
namespace {

// For all arenas together: the records of about 100,000 blocks.
constexpr size_t kMostSpentChunks = 256;

}  // namespace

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
  AliasChunk* chunk = AliasChunk::create(*view, base);
  if (chunk == nullptr) return false;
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
  if (spent_count_ < kMostSpentChunks / sharers_) {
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
