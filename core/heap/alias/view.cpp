#include "heap/alias/view.h"

#include "heap/region/mapping_budget.h"
#include "heap/region/single_use_space.h"

namespace secheap::heap::alias {
namespace {

// By then consolidating, which copies the segment, has paid off if the use goes on as long again.
constexpr size_t kViewsOfBusySegment = 8;

}  // namespace

View* View::create(AliasArena& arena, Segment* segment, size_t size) {
  char* base = single_use_space.take(size);
  if (base == nullptr) return nullptr;
  auto* view = os::create<View>();
  if (view == nullptr) {
    single_use_space.retire(base, size);
    return nullptr;
  }
  view->arena = &arena;
  view->segment = segment;
  view->base = base;
  view->size = size;
  view->chunks_left = size / kAliasChunkSize;
  mapping_budget.count_views(1);
  if (view->map()) return view;
  view->destroy();
  return nullptr;
}

void View::destroy() {
  single_use_space.retire(base, size);
  mapping_budget.give_back(splits);
  mapping_budget.count_views(-1);
  os::destroy(this);
}

// Without light guards it is the runs of open pages that cost mappings, whatever the size of their views.
size_t View::next_size() {
  return kAliasChunkSize << (mapping_budget.closes_lightly() ? mapping_budget.view_doublings() : 0);
}

bool View::map() const {
  if (segment == nullptr)
    return !mapping_budget.closes_lightly() || (os::map_private_view(base, size) && close(base, size));
  if (!os::map_view(segment->backing(), base, size)) return false;
  if (++segment->views_ever == kViewsOfBusySegment && size == kAliasChunkSize &&
      mapping_budget.closes_lightly())
    os::consolidate_view(segment->backing(), base, size);
  return close(base, size);
}

bool View::open(char* start, size_t bytes) const {
  if (is_copy) return false;
  if (mapping_budget.closes_lightly()) return os::remove_light_guards(start, bytes);
  return segment != nullptr ? os::protect(start, bytes, os::Access::kReadWrite) : os::commit(start, bytes);
}

bool View::close(char* start, size_t bytes) const {
  if (mapping_budget.closes_lightly()) return os::guard(start, bytes, true);
  if (segment != nullptr) return os::protect(start, bytes, os::Access::kNone);
  return os::decommit(start, bytes);
}

}  // namespace secheap::heap::alias
