#include "heap/alias/inheritance.h"

#include "heap/alias/arena.h"
#include "heap/alias/budget.h"
#include "os/system.h"
#include "report/report.h"

namespace secheap::heap::alias {
namespace {

constinit bool is_prepared = false;
constinit bool is_complete = false;
constinit bool has_copied_views = false;

template <class Visit>
void for_each_segment(Visit visit) {
  for (const Arena& arena : arenas()) arena.for_each_segment(visit);
}

template <class Visit>
void for_each_shared_view(Visit visit) {
  for (const Arena& arena : arenas()) {
    arena.for_each_view([&visit](const View& view) {
      if (view.segment != nullptr && !view.is_copy) visit(view);
    });
  }
}

bool map_again(const View& view) {
  if (!view.map()) return false;
  for (const char* at = view.base; at < view.base + view.size; at += kSheetSize) {
    const Sheet* sheet = Sheet::at(at);
    if (sheet != nullptr && sheet->users != 0 && !sheet->open_again()) return false;
  }
  return true;
}

// For a sandbox that allows no second mapping. Each open page gets memory of its own.
bool copy_pages(View& view) {
  if (!os::map_private_view(view.base, view.size)) return false;
  view.is_copy = has_copied_views = true;
  const auto is_open = [&view](size_t offset) {
    const Sheet* sheet = Sheet::at(view.base + offset);
    return sheet != nullptr && sheet->users != 0 && sheet->is_open(sheet->page_of(view.base + offset));
  };
  for (size_t from = 0, to = 0; from < view.size; from = to) {
    const bool open = is_open(from);
    while (to < view.size && is_open(to) == open) to += os::kPageSize;
    if (open) {
      std::memcpy(view.base + from, static_cast<const char*>(view.segment->backing()) + from, to - from);
    } else if (try_mappings(2, Need::kToFree)) {
      view.splits += 2;
      os::protect(view.base + from, to - from, os::Access::kNone);
    }
  }
  return true;
}

}  // namespace

bool has_segments() {
  bool any = false;
  for_each_segment([&any](const Segment& /*segment*/) { any = true; });
  return any;
}

void prepare_inheritance() {
  is_prepared = is_complete = true;
  // The child cannot live without its copies, so a failure gets a second try.
  for_each_segment([](Segment& segment) {
    if (is_complete && !segment.make_copy()) is_complete = segment.make_copy();
  });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, false); });
}

// Views are inherited at other times, for the sake of a bare clone whose child only calls exec.
void drop_inheritance() {
  if (!is_prepared) return;
  is_prepared = false;
  for_each_segment([](Segment& segment) { segment.drop_copy(); });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, true); });
}

bool take_inheritance() {
  if (!is_prepared) return false;
  is_prepared = false;
  if (is_complete) for_each_segment([](Segment& segment) { segment.switch_to_copy(); });
  for_each_shared_view([](const View& view) {
    is_complete = is_complete && (map_again(view) || copy_pages(const_cast<View&>(view)));
  });
  if (is_complete) return true;
  warn("there is no memory for the heap of this forked child");
  os::terminate();
}

void settle_inheritance() {
  if (has_copied_views) fall_back("the system refused to map the views again in a forked child");
}

}  // namespace secheap::heap::alias
