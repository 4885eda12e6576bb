#include "heap/alias/segment.h"

#include <initializer_list>

#include "heap/region/budgets.h"
#include "heap/region/single_use_space.h"
#include "os/metadata.h"

namespace secheap::heap::alias {
namespace {

// Calls visit(word, mask) for each word that the grains lie in.
template <class Visit>
void for_each_word(size_t first, size_t grains, Visit visit) {
  const size_t last = first + grains - 1;
  for (size_t word = first / 64; word <= last / 64; ++word)
    visit(word, bit_range(larger(first, word * 64) % 64, smaller(last, word * 64 + 63) % 64));
}

size_t place_count(SlotShape shape, size_t step) {
  return (kGrainsPerPage - shape.alignment - shape.grains) / step + 1;
}

// By then consolidating, which copies the segment, has paid off if the use goes on as long again.
constexpr size_t kViewsOfBusySegment = 8;

}  // namespace

size_t any_slot(SlotShape shape, uint32_t draw) {
  return shape.alignment * (1 + (draw & 0xFFFF) % place_count(shape, shape.alignment));
}

bool Segment::PageUse::is_free(size_t first, size_t grains) const {
  uint64_t taken = 0;
  for_each_word(first, grains, [&](size_t word, uint64_t mask) { taken |= words[word] & mask; });
  return taken == 0;
}

void Segment::PageUse::flip(size_t first, size_t grains) {
  for_each_word(first, grains, [this](size_t word, uint64_t mask) { words[word] ^= mask; });
}

Segment* Segment::create(size_t size) {
  auto* segment = os::create<Segment>();
  if (segment == nullptr) return nullptr;
  segment->size_ = size;
  segment->fill_limit_ = size / kGrain / 4 * 3;
  segment->use_ = static_cast<PageUse*>(os::allocate_metadata(segment->pages() * sizeof(PageUse)));
  segment->backing_ = os::create_backing(size);
  if (segment->use_ != nullptr && segment->backing_ != nullptr) return segment;
  segment->destroy();
  return nullptr;
}

void Segment::destroy() {
  if (backing_ != nullptr) os::destroy_backing(backing_, size_);
  if (use_ != nullptr) os::free_metadata(use_, pages() * sizeof(PageUse));
  os::destroy(this);
}

size_t Segment::take_slot(size_t page, SlotShape shape, uint32_t draw) {
  PageUse& use = use_[page];
  // Places a whole slot apart leave no gaps between blocks of one size. Any other place is the second choice.
  for (const size_t step : {shape.step(), shape.alignment}) {
    const size_t places = place_count(shape, step);
    for (size_t tried = 0, place = (draw & 0xFFFF) % places; tried < places; ++tried) {
      const size_t first = shape.alignment + place * step;
      if (use.is_free(first, shape.grains)) {
        use.flip(first, shape.grains);
        used_ += shape.grains;
        count_try(false);
        return first;
      }
      if (++place == places) place = 0;
    }
  }
  count_try(true);
  return 0;
}

bool Segment::take_page(size_t page) {
  if (!use_[page].is_free(0, kGrainsPerPage)) return false;
  use_[page].flip(0, kGrainsPerPage);
  used_ += kGrainsPerPage;
  return true;
}

void Segment::free_slot(size_t page, size_t first, size_t grains) {
  use_[page].flip(first, grains);
  used_ -= grains;
}

// How full a segment can get depends on the mix of sizes, so the limit follows the share of misses.
void Segment::count_try(bool missed) {
  misses_ += missed ? 1 : 0;
  if (++tries_ < pages() / 2) return;
  const size_t sixteenth = size_ / kGrain / 16;
  if (misses_ > tries_ / 4) {
    fill_limit_ = larger(smaller(fill_limit_, used_), 4 * sixteenth) - sixteenth;
  } else if (misses_ < tries_ / 32) {
    fill_limit_ = smaller(fill_limit_ + sixteenth / 4, 12 * sixteenth);
  }
  tries_ = misses_ = 0;
}

// Where there is a fork, a backing is also a mapping.
bool Segment::make_copy() {
  copy_ = os::create_backing(size_);
  if (copy_ == nullptr) return false;
  const auto is_used = [this](size_t page) {
    return page < pages() && !use_[page].is_free(0, kGrainsPerPage);
  };
  for (size_t from = 0, to = 0; from < pages(); from = ++to) {
    while (is_used(to)) ++to;
    const size_t offset = from * kPageSize;
    const size_t size = (to - from) * kPageSize;
    if (to - from > 2) os::populate(static_cast<char*>(copy_) + offset, size);
    std::memcpy(static_cast<char*>(copy_) + offset, static_cast<char*>(backing_) + offset, size);
  }
  return true;
}

void Segment::drop_copy() {
  if (copy_ != nullptr) os::destroy_backing(copy_, size_);
  copy_ = nullptr;
}

void Segment::switch_to_copy() {
  os::destroy_backing(backing_, size_);
  backing_ = copy_;
  views_ever = SIZE_MAX / 2;  // Mapping the views again is no sign of use, and a child is often short-lived.
  copy_ = nullptr;
}

View* View::create(AliasArena& arena, Segment* segment, size_t size) {
  char* base = single_use_space.take(size);
  if (base == nullptr) return nullptr;
  auto* view = os::create<View>(View{&arena, segment, base, size, size / kAliasChunkSize});
  if (view == nullptr) {
    single_use_space.retire(base, size);
    return nullptr;
  }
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
