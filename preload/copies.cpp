// memcpy and its family, checked against the exact size of each block before a byte moves. The fortified
// forms make their own check after ours, so that a heap block's overflow gets its report.
#include <cwchar>

#include "config/active.h"
#include "heap/front/bounds.h"
#include "native/string_checks.h"
#include "preload/next.h"
#include "preload/parts.h"
#include "preload/symbols.h"

extern "C" [[noreturn]] void __chk_fail();

namespace secheap::preload {
namespace {

constexpr size_t kUnknown = SIZE_MAX;

// Two loops serve until glibc's functions have been looked up.
void* early_move(void* to, const void* from, size_t size) {
  auto* target = static_cast<volatile char*>(to);
  const auto* source = static_cast<const char*>(from);
  for (size_t i = 0; i < size; ++i) {
    const size_t at = target < source ? i : size - 1 - i;
    target[at] = source[at];
  }
  return to;
}

void* early_fill(void* to, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) static_cast<volatile char*>(to)[i] = static_cast<char>(value);
  return to;
}

// glibc's own copy and fill, behind the bounded ones that this library exports.
struct Copies {
  void* (*move)(void*, const void*, size_t) = early_move;
  void* (*fill)(void*, int, size_t) = early_fill;
  bool bounded = false;
};

constinit os::Sealed<Copies> copies{};

SECHEAP_NOINLINE void* move_slowly(void* to, const void* from, size_t size, size_t capacity) {
  heap::check_write(to, size);
  heap::check_read(from, size);
  if (size > capacity) __chk_fail();
  return copies.value.move(to, from, size);
}

SECHEAP_NOINLINE void* fill_slowly(void* to, int value, size_t size, size_t capacity) {
  heap::check_write(to, size);
  if (size > capacity) __chk_fail();
  return copies.value.fill(to, value, size);
}

SECHEAP_INLINE void* move(void* to, const void* from, size_t size, size_t capacity) {
  if (size > capacity) [[unlikely]]
    return move_slowly(to, from, size, capacity);
  if (!copies.value.bounded) return copies.value.move(to, from, size);
  if (!heap::is_plainly_in_bounds(to, size) || !heap::is_plainly_in_bounds(from, size)) [[unlikely]]
    return move_slowly(to, from, size, capacity);
  if (size > kTinyRun) return copies.value.move(to, from, size);
  move_tiny(static_cast<char*>(to), static_cast<const char*>(from), size);
  return to;
}

SECHEAP_INLINE void* fill(void* to, int value, size_t size, size_t capacity) {
  if (size > capacity || (copies.value.bounded && !heap::is_plainly_in_bounds(to, size)))
    return fill_slowly(to, value, size, capacity);
  return copies.value.fill(to, value, size);
}

struct Bounds : heap::Bounds {
  static size_t length(const char* text, size_t most) { return strnlen(text, most); }
  static size_t length(const wchar_t* text, size_t most) {
    return wcsnlen(text, smaller(most, PTRDIFF_MAX / sizeof *text));
  }
};

using Checks = StringChecks<Bounds>;

// Capacities count characters.
void check_capacity(size_t count, size_t capacity) {
  if (count > capacity) __chk_fail();
}

// copy_string() and copy_padded() return the end of the copy.
template <class Char>
Char* copy_string(Char* to, const Char* from, size_t capacity) {
  const size_t length = Checks::copy(to, from);
  check_capacity(length + 1, capacity);
  copies.value.move(to, from, (length + 1) * sizeof(Char));
  return to + length;
}

template <class Char>
Char* copy_padded(Char* to, const Char* from, size_t count, size_t capacity) {
  const size_t length = Checks::padded_copy(to, from, count);
  check_capacity(count, capacity);
  copies.value.move(to, from, length * sizeof(Char));
  copies.value.fill(to + length, 0, (count - length) * sizeof(Char));
  return to + length;
}

template <class Char>
Char* append(Char* to, const Char* from, size_t most, size_t capacity) {
  const auto [at, length] = Checks::append(to, from, most);
  check_capacity(at + length + 1, capacity);
  copies.value.move(to + at, from, length * sizeof(Char));
  to[at + length] = 0;
  return to;
}

wchar_t* move_wide(wchar_t* to, const wchar_t* from, size_t count, size_t capacity) {
  return static_cast<wchar_t*>(move(to, from, bytes_in<wchar_t>(count), bytes_in<wchar_t>(capacity)));
}

wchar_t* fill_wide(wchar_t* to, wchar_t value, size_t count, size_t capacity) {
  Checks::room(to, count);
  check_capacity(count, capacity);
  for (size_t i = 0; i < count; ++i) to[i] = value;
  return to;
}

using Wide = wchar_t;
using Size = size_t;

}  // namespace

void resolve_copies() {
  // memmove stands in for memcpy too: it is as fast, and old programs expect a memcpy that allows overlap.
  void* move = find_next("memmove");
  void* fill = find_next("memset");
  // A library that comes after glibc finds none, and is not called either.
  if (move != nullptr) copies.value.move = reinterpret_cast<decltype(Copies::move)>(move);
  if (fill != nullptr) copies.value.fill = reinterpret_cast<decltype(Copies::fill)>(fill);
  copies.value.bounded = active_options().bound_reads != 0 || active_options().bound_writes != 0;
  copies.seal();
}

// The linker sends this library's own copies here, past the checks: they touch freed slots and canaries.
extern "C" void* __wrap_memcpy(void* to, const void* from, size_t size) {
  return copies.value.move(to, from, size);
}
extern "C" void* __wrap_memmove(void* to, const void* from, size_t size) {
  return copies.value.move(to, from, size);
}
extern "C" void* __wrap_memset(void* to, int value, size_t size) {
  return copies.value.fill(to, value, size);
}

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
