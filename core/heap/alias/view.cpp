#include "heap/alias/view.h"

#include "heap/alias/budget.h"
#include "heap/alias/space.h"

namespace secheap::heap::alias {
namespace {

// By then consolidating, which copies the segment, has paid off if the use goes on as long again.
constexpr size_t kViewsOfBusySegment = 8;

constinit std::atomic<size_t> view_count{0};

}  // namespace

View* View::create(Arena& arena, Segment* segment, size_t size) {
  char* base = take_addresses(size);
  if (base == nullptr) return nullptr;
  auto* view = os::create<View>();
  if (view == nullptr) {
    retire_addresses(base, size);
    return nullptr;
  }
  view->arena = &arena;
  view->segment = segment;
  view->base = base;
  view->size = size;
  view->sheets_left = size / kSheetSize;
  view_count.fetch_add(1, std::memory_order_relaxed);
  if (segment == nullptr) count_mapped(static_cast<ptrdiff_t>(size));
  if (view->map()) return view;
  view->destroy();
  return nullptr;
}

void View::destroy() {
  retire_addresses(base, size);
  return_mappings(splits);
  view_count.fetch_sub(1, std::memory_order_relaxed);
  if (segment == nullptr) count_mapped(-static_cast<ptrdiff_t>(size));
  os::destroy(this);
}

// Without light guards it is the runs of open pages that cost mappings, whatever the size of their views.
size_t View::next_size() {
  return kSheetSize << (closes_lightly() ? view_doublings(view_count.load(std::memory_order_relaxed)) : 0);
}

bool View::map() const {
  if (segment == nullptr) return !closes_lightly() || (os::map_private_view(base, size) && close(base, size));
  if (!os::map_view(segment->backing(), base, size)) return false;
  if (++segment->views_ever == kViewsOfBusySegment && size == kSheetSize && closes_lightly())
    os::consolidate_view(segment->backing(), base, size);
  return close(base, size);
}

bool View::open(char* start, size_t bytes) const {
  if (is_copy) return false;
  if (closes_lightly()) return os::remove_light_guards(start, bytes);
  return segment != nullptr ? os::protect(start, bytes, os::Access::kReadWrite) : os::commit(start, bytes);
}

bool View::close(char* start, size_t bytes) const {
  if (closes_lightly()) return os::guard(start, bytes, true);
  if (segment != nullptr) return os::protect(start, bytes, os::Access::kNone);
  return os::decommit(start, bytes);
}

}  // namespace secheap::heap::alias
