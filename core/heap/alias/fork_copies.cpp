#include "heap/alias/fork_copies.h"

#include "os/system.h"
#include "report/report.h"

namespace secheap::heap::alias {
namespace {

bool map_again(const View& view) {
  if (!view.map()) return false;
  for (const char* at = view.base; at < view.base + view.size; at += kAliasChunkSize) {
    const AliasChunk* chunk = AliasChunk::at(at);
    if (chunk != nullptr && chunk->users != 0 && !chunk->open_again()) return false;
  }
  return true;
}

// For a sandbox that allows no second mapping. Each open page gets memory of its own.
bool copy_pages(View& view) {
  if (!os::map_private_view(view.base, view.size)) return false;
  view.is_copy = true;
  const auto is_open = [&view](size_t offset) {
    const AliasChunk* chunk = AliasChunk::at(view.base + offset);
    return chunk != nullptr && chunk->users != 0 && chunk->is_open(chunk->page_of(view.base + offset));
  };
  for (size_t from = 0, to = 0; from < view.size; from = to) {
    const bool open = is_open(from);
    while (to < view.size && is_open(to) == open) to += os::kPageSize;
    if (open) {
      std::memcpy(view.base + from, static_cast<const char*>(view.segment->backing()) + from, to - from);
    } else if (mapping_budget.try_to_take(2, MappingBudget::Need::kToFree)) {
      view.splits += 2;
      os::protect(view.base + from, to - from, os::Access::kNone);
    }
  }
  return true;
}

}  // namespace

template <class Visit>
void ForkCopies::for_each_segment(Visit visit) const {
  for (const AliasArena& arena : heap_.arenas()) arena.for_each_segment(visit);
}

template <class Visit>
void ForkCopies::for_each_shared_view(Visit visit) const {
  for (const AliasArena& arena : heap_.arenas()) {
    arena.for_each_view([&visit](const View& view) {
      if (view.segment != nullptr && !view.is_copy) visit(view);
    });
  }
}

bool ForkCopies::is_needed() const {
  bool any = false;
  for_each_segment([&any](const Segment& /*segment*/) { any = true; });
  return any;
}

// A child cannot do without its copy, so each step that fails gets a second try.
void ForkCopies::prepare() {
  is_prepared_ = is_complete_ = true;
  for_each_segment([this](Segment& segment) {
    is_complete_ = is_complete_ && (segment.make_copy() || segment.make_copy());
  });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, false); });
}

// Views are inherited at other times, for the sake of a bare clone whose child only calls exec.
void ForkCopies::drop() {
  if (!is_prepared_) return;
  is_prepared_ = false;
  for_each_segment([](Segment& segment) { segment.drop_copy(); });
  for_each_shared_view([](const View& view) { os::set_inherited(view.base, view.size, true); });
}

bool ForkCopies::take() {
  if (!is_prepared_) return false;
  is_prepared_ = false;
  if (is_complete_) for_each_segment([](Segment& segment) { segment.switch_to_copy(); });
  for_each_shared_view([this](const View& view) {
    if (!is_complete_ || map_again(view) || map_again(view)) return;
    is_complete_ = has_copied_views_ = copy_pages(const_cast<View&>(view));
  });
  if (is_complete_) return true;
  warn("there is no memory for the heap of this forked child");
  os::terminate();
}

void ForkCopies::settle() const {
  if (has_copied_views_)
    mapping_budget.fall_back("the system refused to map the views again in a forked child");
}

}  // namespace secheap::heap::alias
