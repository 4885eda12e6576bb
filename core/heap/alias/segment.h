// A segment is the physical memory of small blocks. It is mapped many times over, and each of those views
// gives every page to one block, so the blocks on a physical page all have different addresses. Pages hold
// blocks of mixed sizes, so that any page of a view can serve the next request.
#pragma once

#include "base/list.h"
#include "heap/region/region.h"
#include "os/pages.h"

namespace secheap::heap::alias {

inline constexpr size_t kGrain = kMinAlignment;
inline constexpr size_t kGrainsPerPage = kPageSize / kGrain;

// A slot holds the byte before its block, the block, and at least one byte of canary. It begins one byte
// before its first grain, which is therefore never a page's first.
struct SlotShape {
  size_t grains;
  size_t alignment;  // In grains.

  [[nodiscard]] size_t step() const { return (grains + alignment - 1) / alignment * alignment; }
};

// The first grain of a slot on an empty page, chosen by `draw`.
size_t any_slot(SlotShape shape, uint32_t draw);

class Segment {
 public:
  // Null when memory has run out.
  static Segment* create(size_t size);
  void destroy();

  [[nodiscard]] size_t size() const { return size_; }
  [[nodiscard]] os::Backing backing() const { return backing_; }

  // The first grain of a free slot on the page, chosen by `draw`. Zero if there is none.
  size_t take_slot(size_t page, SlotShape shape, uint32_t draw);
  void free_slot(size_t page, size_t first, size_t grains);
  // For a block that has the page to itself. False if another has it.
  bool take_page(size_t page);
  void free_page(size_t page) { free_slot(page, 0, kGrainsPerPage); }

  // Whether another view of it would find room on most pages.
  [[nodiscard]] bool has_room() const { return used_ + promised < fill_limit_; }

  // For a fork: the copy that the child will have. False when memory has run out.
  bool make_copy();
  void drop_copy();
  void switch_to_copy();

  Link<Segment> link;
  size_t band = 0;
  size_t views = 0;
  size_t views_ever = 0;
  size_t promised = 0;  // The grains that its open, unused pages may yet take.

 private:
  struct PageUse {
    uint64_t words[kGrainsPerPage / 64];

    [[nodiscard]] bool is_free(size_t first, size_t grains) const;
    void flip(size_t first, size_t grains);
  };

  [[nodiscard]] size_t pages() const { return size_ / kPageSize; }
  void count_try(bool missed);

  os::Backing backing_ = nullptr;
  os::Backing copy_ = nullptr;
  size_t size_ = 0;
  PageUse* use_ = nullptr;
  size_t used_ = 0;  // Grains.
  size_t fill_limit_ = 0;
  size_t tries_ = 0;
  size_t misses_ = 0;
};

class AliasArena;

// A view is one mapping: of a segment, or of private memory. Its pages start closed, and are opened once.
// A view is retired whole, when the last of its chunks is spent. Its arena's lock guards it.
struct View {
  // `segment` is null for private memory. Null after a fallback.
  static View* create(AliasArena& arena, Segment* segment, size_t size);
  void destroy();

  // The size for a new one.
  static size_t next_size();

  // Maps it, with all pages closed.
  [[nodiscard]] bool map() const;
  [[nodiscard]] bool open(char* start, size_t size) const;
  // Private pages lose their memory.
  [[nodiscard]] bool close(char* start, size_t size) const;

  AliasArena* arena = nullptr;
  Segment* segment = nullptr;
  char* base = nullptr;
  size_t size = 0;
  size_t chunks_left = 0;  // Not yet spent.
  ptrdiff_t splits = 0;    // The mappings that its open pages cost.
  bool is_copy = false;    // Private copies stand in for its segment's pages, and no more are opened.
  Link<View> link{};
};

}  // namespace secheap::heap::alias
