// What each copying function of a C runtime will touch, checked before it runs. Each takes that function's
// arguments. Counts are in characters.
#pragma once

#include <cstdint>

#include "base/bits.h"
#include "heap/front/bounds.h"

namespace secheap::hook::checks {

template <class Char>
SECHEAP_INLINE size_t bytes(size_t count) {
  return count <= SIZE_MAX / sizeof(Char) ? count * sizeof(Char) : SIZE_MAX;
}

// The length of a string, but at most `most`. Checks the characters that must be read to find it.
template <class Char>
size_t measure(const Char* text, size_t most) {
  const size_t limit = smaller(most, heap::readable_bytes(text) / sizeof(Char));
  size_t length = 0;
  while (length < limit && text[length] != 0) ++length;
  if (length == limit && limit < most) heap::check_read(text, bytes<Char>(length + 1));
  return length;
}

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
  heap::check_write(to, bytes<Char>(measure(from, SIZE_MAX) + 1));
}

// It pads the destination with zeros.
template <class Char>
void copy_padded(Char* to, const Char* from, size_t count) {
  measure(from, count);
  heap::check_write(to, bytes<Char>(count));
}

template <class Char>
void append_some(Char* to, const Char* from, size_t count) {
  heap::check_write(to, bytes<Char>(measure(to, SIZE_MAX) + measure(from, count) + 1));
}

template <class Char>
void append(Char* to, const Char* from) {
  append_some(to, from, SIZE_MAX);
}

// The _s forms refuse null pointers and stop at `room`. A `room` that claims too much is no error in itself.

template <class Char>
void copy_s(void* to, size_t room, const void* from, size_t count) {
  if (to != nullptr && from != nullptr && count <= room) copy(to, from, bytes<Char>(count));
}

template <class Char>
void copy_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  heap::check_write(to, bytes<Char>(smaller(measure(from, smaller(count, room)) + 1, room)));
}

template <class Char>
void copy_string_s(Char* to, size_t room, const Char* from) {
  copy_some_s(to, room, from, SIZE_MAX);
}

template <class Char>
void append_some_s(Char* to, size_t room, const Char* from, size_t count) {
  if (to == nullptr || from == nullptr) return;
  const size_t used = measure(to, room);
  heap::check_write(to, bytes<Char>(smaller(used + measure(from, smaller(count, room - used)) + 1, room)));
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
