// How an arena's sheets, views and segments come and go.
#include "heap/alias/alias_stock.h"
#include "heap/slots/bag_stock.h"
#include "os/signal_block.h"

namespace secheap::heap::alias {
namespace {

// For all arenas together: the records of about 100,000 blocks.
constexpr size_t kMostSpentSheets = 256;

}  // namespace

// The oldest segment with room is used first, so that the newer ones can empty and go.
View* Arena::add_view(Band* shared) {
  const size_t size = View::next_size();
  Segment* segment = shared == nullptr ? nullptr : shared->segments.first();
  while (segment != nullptr && (segment->size() < size || !segment->has_room())) segment = segment->link.next;
  if (segment == nullptr && shared != nullptr) {
    if (!take_mappings(1, Need::kToAllocate)) return nullptr;
    segment = Segment::create(size);
    if (segment == nullptr) return nullptr;
    segment->band = static_cast<size_t>(shared - bands_);
    shared->segments.push_back(segment);
  }
  View* view = View::create(*this, segment, segment == nullptr ? size : segment->size());
  if (view == nullptr) return nullptr;
  if (segment != nullptr) ++segment->views;
  views_.push_back(view);
  return view;
}

void Arena::remove(View& view) {
  const os::SignalBlock no_fork;
  Segment* segment = view.segment;
  views_.remove(&view);
  view.destroy();
  if (segment == nullptr || --segment->views != 0) return;
  // A band's first two may take turns, and the one that rests should not have to be made again.
  const Segment* before = segment->link.previous;
  if ((before == nullptr || before->link.previous == nullptr) && segment->size() == View::next_size()) return;
  bands_[segment->band].segments.remove(segment);
  segment->destroy();
  return_mappings(1);
}

bool Arena::advance(Page& next, Band* shared) {
  Sheet* last = next.sheet;
  char* base = last == nullptr ? nullptr : last->page_start(kSheetPages);
  View* view = last == nullptr ? nullptr : &last->view();
  if (view == nullptr || base == view->base + view->size) {
    view = add_view(shared);
    if (view == nullptr) return false;
    base = view->base;
  }
  Sheet* sheet = Sheet::create(*view, base);
  if (sheet == nullptr) return false;
  next = {sheet, 1};
  if (last != nullptr) leave(*last);
  return true;
}

void Arena::leave(Sheet& sheet) {
  if (--sheet.users != 0) return;
  delist(sheet);
  if (View& view = sheet.view(); --view.sheets_left == 0) remove(view);
  spent_.push_back(&sheet);
  if (spent_count_ < kMostSpentSheets / arena_count()) {
    ++spent_count_;
  } else {
    spent_.pop_front()->destroy();
  }
}

}  // namespace secheap::heap::alias
