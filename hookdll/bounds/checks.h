// What each copying function of a C runtime will touch, checked before it runs. Each takes that function's
// arguments. Counts are in characters.
#pragma once

#include <cstdint>

#include "heap/front/bounds.h"
#include "native/string_checks.h"

namespace secheap::hook::checks {

struct Bounds : heap::Bounds {
  template <class Char>
  static size_t length(const Char* text, size_t most) {
    size_t length = 0;
    while (length < most && text[length] != 0) ++length;
    return length;
  }
};

using Strings = StringChecks<Bounds>;

inline void copy(void* to, const void* from, size_t size) {
  heap::check_write(to, size);
  heap::check_read(from, size);
}

inline void fill(void* to, int /*value*/, size_t size) { heap::check_write(to, size); }

// The busiest functions get a first look that makes no call. True means that the check would pass.
template <auto kCheck, class... Arguments>
SECHEAP_INLINE bool is_plainly_fine(Arguments... /*arguments*/) {
  return false;
}

template <>
SECHEAP_INLINE bool is_plainly_fine<&copy>(void* to, const void* from, size_t size) {
  return heap::is_plainly_in_bounds(from, size) && heap::is_plainly_in_bounds(to, size);
}

template <>
SECHEAP_INLINE bool is_plainly_fine<&fill>(void* to, int /*value*/, size_t size) {
  return heap::is_plainly_in_bounds(to, size);
}

template <class Char>
void copy_string(Char* to, const Char* from) {
  Strings::copy(to, from);
}

// It pads the destination with zeros.
template <class Char>
void copy_padded(Char* to, const Char* from, size_t count) {
  Strings::padded_copy(to, from, count);
}

template <class Char>
void append_some(Char* to, const Char* from, size_t count) {
  Strings::append(to, from, count);
}

template <class Char>
void append(Char* to, const Char* from) {
  append_some(to, from, SIZE_MAX);
}

// The _s forms refuse null pointers and stop at `room`. A `room` that claims too much is no error in itself.

template <class Char>
void copy_s(void* to, size_t room, const void* from, size_t count) {
  if (to != nullptr && from != nullptr && count <= room) copy(to, from, bytes_in<Char>(count));
}

template <class Char>
void copy_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  Strings::room(to, smaller(Strings::length(from, smaller(count, room)) + 1, room));
}

template <class Char>
void copy_string_s(Char* to, size_t room, const Char* from) {
  copy_some_s(to, room, from, SIZE_MAX);
}

template <class Char>
void append_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  const size_t used = Strings::length(to, room);
  Strings::room(to, smaller(used + Strings::length(from, smaller(count, room - used)) + 1, room));
}

template <class Char>
void append_s(Char* to, size_t room, const Char* from) {
  append_some_s(to, room, from, SIZE_MAX);
}

// GCC's _chk forms take one more argument, which they check themselves.
template <auto kCheck, class... Arguments>
void fortified(Arguments... arguments, size_t /*room*/) {
  kCheck(arguments...);
}

}  // namespace secheap::hook::checks
