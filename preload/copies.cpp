// memcpy and its family, checked against the exact size of each block before a byte moves. The fortified
// forms make their own check after ours, so that a heap block's overflow gets its report.
#include "preload/copies.h"

#include <cwchar>

#include "heap/front/bounds.h"
#include "preload/startup.h"

extern "C" [[noreturn]] void __chk_fail();

namespace secheap::preload {
namespace {

constexpr size_t kUnknown = SIZE_MAX;

template <class Char>
constexpr size_t bytes_in(size_t count) {
  return count > SIZE_MAX / sizeof(Char) ? SIZE_MAX : count * sizeof(Char);
}

SECHEAP_NOINLINE void* move_carefully(void* to, const void* from, size_t size, size_t capacity) {
  heap::check_write(to, size);
  heap::check_read(from, size);
  if (size > capacity) __chk_fail();
  return copies.value.move(to, from, size);
}

SECHEAP_NOINLINE void* fill_carefully(void* to, int value, size_t size, size_t capacity) {
  heap::check_write(to, size);
  if (size > capacity) __chk_fail();
  return copies.value.fill(to, value, size);
}

SECHEAP_INLINE void* move(void* to, const void* from, size_t size, size_t capacity) {
  if (size > capacity) [[unlikely]]
    return move_carefully(to, from, size, capacity);
  if (!copies.value.bounded) return copies.value.move(to, from, size);
  if (!heap::is_plainly_in_bounds(to, size) || !heap::is_plainly_in_bounds(from, size)) [[unlikely]]
    return move_carefully(to, from, size, capacity);
  if (size > kTinyRun) return copies.value.move(to, from, size);
  move_tiny(static_cast<char*>(to), static_cast<const char*>(from), size);
  return to;
}

SECHEAP_INLINE void* fill(void* to, int value, size_t size, size_t capacity) {
  if (size > capacity || (copies.value.bounded && !heap::is_plainly_in_bounds(to, size)))
    return fill_carefully(to, value, size, capacity);
  return copies.value.fill(to, value, size);
}

size_t unchecked_length(const char* text, size_t most) { return strnlen(text, most); }
size_t unchecked_length(const wchar_t* text, size_t most) {
  return wcsnlen(text, smaller(most, PTRDIFF_MAX / sizeof *text));
}

// The string's length, up to `most`, without reading past its block.
template <class Char>
size_t length_of(const Char* text, size_t most = SIZE_MAX) {
  const size_t readable = heap::readable_bytes(text) / sizeof(Char);
  const size_t length = unchecked_length(text, smaller(most, readable));
  if (length < readable || length == most) return length;
  heap::check_read(text, bytes_in<Char>(length + 1));
  return unchecked_length(text, most);  // Audit mode carries on.
}

template <class Char>
void check_room(Char* to, size_t count, size_t capacity) {
  heap::check_write(to, bytes_in<Char>(count));
  if (count > capacity) __chk_fail();
}

// These return the end of the copy. Capacities count characters.
template <class Char>
Char* copy_string(Char* to, const Char* from, size_t capacity) {
  const size_t length = length_of(from);
  check_room(to, length + 1, capacity);
  copies.value.move(to, from, (length + 1) * sizeof(Char));
  return to + length;
}

template <class Char>
Char* copy_padded(Char* to, const Char* from, size_t count, size_t capacity) {
  check_room(to, count, capacity);
  const size_t length = length_of(from, count);
  copies.value.move(to, from, length * sizeof(Char));
  copies.value.fill(to + length, 0, (count - length) * sizeof(Char));
  return to + length;
}

template <class Char>
Char* append(Char* to, const Char* from, size_t most, size_t capacity) {
  const size_t used = length_of(to);
  const size_t length = length_of(from, most);
  check_room(to, used + length + 1, capacity);
  copies.value.move(to + used, from, length * sizeof(Char));
  to[used + length] = 0;
  return to;
}

wchar_t* move_wide(wchar_t* to, const wchar_t* from, size_t count, size_t capacity) {
  return static_cast<wchar_t*>(move(to, from, bytes_in<wchar_t>(count), bytes_in<wchar_t>(capacity)));
}

wchar_t* fill_wide(wchar_t* to, wchar_t value, size_t count, size_t capacity) {
  check_room(to, count, capacity);
  for (size_t i = 0; i < count; ++i) to[i] = value;
  return to;
}

using Wide = wchar_t;
using Size = size_t;

}  // namespace

// Each row defines a function and its fortified form, which has the capacity as one more argument.
#define SECHEAP_UNPACK(...) __VA_ARGS__
#define SECHEAP_COPY(Result, name, parameters, body) \
  SECHEAP_EXPORT Result name parameters noexcept {   \
    const Size capacity = kUnknown;                  \
    return body;                                     \
  }                                                  \
  SECHEAP_EXPORT Result __##name##_chk(SECHEAP_UNPACK parameters, Size capacity) noexcept { return body; }

// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
SECHEAP_COPY(void*, memcpy, (void* to, const void* from, Size n), move(to, from, n, capacity))
SECHEAP_COPY(void*, memmove, (void* to, const void* from, Size n), move(to, from, n, capacity))
SECHEAP_COPY(void*, mempcpy, (void* to, const void* from, Size n), static_cast<char*>(move(to, from, n, capacity)) + n)
SECHEAP_COPY(void*, memset, (void* to, int value, Size n), fill(to, value, n, capacity))
SECHEAP_COPY(char*, strcpy, (char* to, const char* from), (copy_string(to, from, capacity), to))
SECHEAP_COPY(char*, stpcpy, (char* to, const char* from), copy_string(to, from, capacity))
SECHEAP_COPY(char*, strncpy, (char* to, const char* from, Size n), (copy_padded(to, from, n, capacity), to))
SECHEAP_COPY(char*, stpncpy, (char* to, const char* from, Size n), copy_padded(to, from, n, capacity))
SECHEAP_COPY(char*, strcat, (char* to, const char* from), append(to, from, SIZE_MAX, capacity))
SECHEAP_COPY(char*, strncat, (char* to, const char* from, Size n), append(to, from, n, capacity))
SECHEAP_COPY(Wide*, wmemcpy, (Wide* to, const Wide* from, Size n), move_wide(to, from, n, capacity))
SECHEAP_COPY(Wide*, wmemmove, (Wide* to, const Wide* from, Size n), move_wide(to, from, n, capacity))
SECHEAP_COPY(Wide*, wmempcpy, (Wide* to, const Wide* from, Size n), move_wide(to, from, n, capacity) + n)
SECHEAP_COPY(Wide*, wmemset, (Wide* to, Wide value, Size n), fill_wide(to, value, n, capacity))
SECHEAP_COPY(Wide*, wcscpy, (Wide* to, const Wide* from), (copy_string(to, from, capacity), to))
SECHEAP_COPY(Wide*, wcpcpy, (Wide* to, const Wide* from), copy_string(to, from, capacity))
SECHEAP_COPY(Wide*, wcsncpy, (Wide* to, const Wide* from, Size n), (copy_padded(to, from, n, capacity), to))
SECHEAP_COPY(Wide*, wcpncpy, (Wide* to, const Wide* from, Size n), copy_padded(to, from, n, capacity))
SECHEAP_COPY(Wide*, wcscat, (Wide* to, const Wide* from), append(to, from, SIZE_MAX, capacity))
SECHEAP_COPY(Wide*, wcsncat, (Wide* to, const Wide* from, Size n), append(to, from, n, capacity))
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

}  // namespace secheap::preload
