// What the C runtimes' string functions will touch, checked before they run. Counts are in characters.
//
// `Bounds` has readable_bytes(), reachable_bytes(), check_read() and check_write() as in heap/front/bounds.h,
// and length(text, most), which is strnlen for each kind of character.
#pragma once

#include "base/bits.h"

namespace secheap {

template <class Char>
constexpr size_t bytes_in(size_t count) {
  return count > SIZE_MAX / sizeof(Char) ? SIZE_MAX : count * sizeof(Char);
}

template <class Bounds>
struct StringChecks {
  // The string's length, up to `most`, without reading past its block.
  template <class Char>
  static size_t length(const Char* text, size_t most = SIZE_MAX) {
    const size_t readable = Bounds::readable_bytes(text) / sizeof(Char);
    const size_t found = Bounds::length(text, smaller(most, readable));
    if (found < readable || found == most) return found;
    // How far it goes decides whether it can be tolerated.
    const size_t within_room =
        Bounds::length(text, smaller(most, Bounds::reachable_bytes(text) / sizeof(Char)));
    Bounds::check_read(text, bytes_in<Char>(smaller(within_room + 1, most)));
    return Bounds::length(text, most);
  }

  template <class Char>
  static void room(const Char* to, size_t count) {
    Bounds::check_write(to, bytes_in<Char>(count));
  }

  // copy() and padded_copy() return the length that is copied.
  template <class Char>
  static size_t copy(const Char* to, const Char* from) {
    const size_t copied = length(from);
    room(to, copied + 1);
    return copied;
  }

  template <class Char>
  static size_t padded_copy(const Char* to, const Char* from, size_t count) {
    room(to, count);
    return length(from, count);
  }

  struct Appended {
    size_t at;
    size_t length;
  };

  template <class Char>
  static Appended append(const Char* to, const Char* from, size_t most) {
    const Appended appended{length(to), length(from, most)};
    room(to, appended.at + appended.length + 1);
    return appended;
  }
};

}  // namespace secheap
