// An arena serves some of the threads, and takes its blocks back from any.
#pragma once

#include "base/random.h"
#include "heap/alias/alias_chunk.h"
#include "heap/region/regions.h"

namespace secheap::heap::alias {

class AliasArena {
 public:
  // `sharers` is the number of arenas that share the budgets, this one included.
  AliasArena(Regions& regions, size_t sharers) : regions_(regions), sharers_(sharers) {}

  // Null if something has run out.
  char* allocate(const Request& request, Random& random);
  // As in Region.
  void deallocate(AliasChunk& chunk, const Block& block, const Deallocation& deallocation);

  void verify();

  template <class Visit>
  void for_each_view(Visit visit) const {
    for (View* view = views_.first(); view != nullptr; view = view->link.next) visit(*view);
  }
  template <class Visit>
  void for_each_segment(Visit visit) const {
    for (const Band& band : bands_) {
      for (Segment* segment = band.segments.first(); segment != nullptr; segment = segment->link.next)
        visit(*segment);
    }
  }

  os::RankedMutex<os::Rank::kAliasArena> mutex;

 private:
  // Blocks that fit a page are kept apart by size, so that small ones do not fragment the room for others.
  // Each band is given by the most grains of a slot in it. The last band has private pages.
  static constexpr size_t kBandGrains[] = {8, 31, 127, kGrainsPerPage - 1};
  static constexpr size_t kBands = std::size(kBandGrains);

  struct Page {
    AliasChunk* chunk;
    size_t index;
  };

  struct Stream {
    Page next{};  // The first page that has not been passed.
    os::Array<Page> candidates;
  };

  struct Band {
    Stream lasting;
    Stream passing;  // Only without light guards. See lifetimes.h.
    List<Segment, &Segment::link> segments;
  };

  char* allocate_in_page(size_t band, Stream& stream, SlotShape shape, const Request& request,
                         Random& random);
  char* allocate_pages(const Request& request, Random& random);
  bool add_candidates(size_t band, Stream& stream);
  char* allocate_at_page_end(const Request& request);
  bool add_guarded_candidates(Band& band);
  static char* occupy_slot(AliasChunk& chunk, size_t page, size_t first, size_t grains,
                           const Request& request);

  bool advance(Page& next, Band* shared);
  View* add_view(Band* shared);
  void leave(AliasChunk& chunk);
  void remove(View& view);

  void hold(Page page);
  void release(Page page, bool reuse_slot);

  Regions& regions_;
  size_t sharers_;
  Band bands_[kBands];
  Page next_large_{};
  List<View, &View::link> views_;
  List<AliasChunk, &AliasChunk::link> spent_;  // Kept for a while, so that reports can describe their blocks.
  size_t spent_count_ = 0;
  os::Array<Page> held_;  // Freed blocks that still have their contents, oldest first.
  size_t held_pages_ = 0;
  LifetimePredictor lifetimes_;
};

}  // namespace secheap::heap::alias
