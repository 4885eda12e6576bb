// A view is one mapping: of a segment, or of private memory. Its pages start closed, and are opened once.
// It is retired whole, when the last of its chunks is spent. Its arena's lock guards it.
#pragma once

#include "heap/alias/segment.h"

namespace secheap::heap::alias {

class AliasArena;

class View {
 public:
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
  Link<View> link;
};

}  // namespace secheap::heap::alias
