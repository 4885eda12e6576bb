// The few C functions that the DLL needs. They are its own, so that its copies never meet the bounds that it
// puts on the C runtimes. (Those of ntdll would do, but Wine's move a byte at a time.)
#include <emmintrin.h>
#include <intrin.h>

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/compiler.h"

#if defined(_MSC_VER) && !defined(__clang__)
#pragma function(memcpy, memmove, memset, memcmp)
#endif

namespace {

using Byte = unsigned char;
constexpr size_t kVector = sizeof(__m128i);
// From here on the processor's string instructions win.
constexpr size_t kLong = 1024;

SECHEAP_INLINE __m128i load(const Byte* from) {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
}
SECHEAP_INLINE void store(Byte* to, __m128i value) {
  _mm_storeu_si128(reinterpret_cast<__m128i*>(to), value);
}

// Reads all before it writes, so the ranges may overlap.
SECHEAP_INLINE void move_short(Byte* to, const Byte* from, size_t size) {
  if (size >= 8) {
    const __m128i head = _mm_loadu_si64(from);
    const __m128i tail = _mm_loadu_si64(from + size - 8);
    _mm_storeu_si64(to, head);
    _mm_storeu_si64(to + size - 8, tail);
  } else if (size >= 4) {
    const __m128i head = _mm_loadu_si32(from);
    const __m128i tail = _mm_loadu_si32(from + size - 4);
    _mm_storeu_si32(to, head);
    _mm_storeu_si32(to + size - 4, tail);
  } else if (size != 0) {
    const Byte first = from[0];
    const Byte middle = from[size / 2];
    const Byte last = from[size - 1];
    to[0] = first;
    to[size / 2] = middle;
    to[size - 1] = last;
  }
}

}  // namespace

extern "C" {

void* __cdecl memmove(void* destination, const void* source, size_t size) {
  auto* to = static_cast<Byte*>(destination);
  const auto* from = static_cast<const Byte*>(source);
  if (size < kVector) {
    move_short(to, from, size);
  } else if (reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(from) < size) {
    const __m128i head = load(from);
    for (size_t end = size; end > kVector; end -= kVector)
      store(to + end - kVector, load(from + end - kVector));
    store(to, head);
  } else if (size < kLong) {
    const __m128i tail = load(from + size - kVector);
    for (size_t done = 0; done + kVector < size; done += kVector) store(to + done, load(from + done));
    store(to + size - kVector, tail);
  } else {
    __movsb(to, from, size);
  }
  return destination;
}

void* __cdecl memcpy(void* destination, const void* source, size_t size) {
  return memmove(destination, source, size);
}

void* __cdecl memset(void* destination, int value, size_t size) {
  auto* to = static_cast<Byte*>(destination);
  const __m128i pattern = _mm_set1_epi8(static_cast<char>(value));
  if (size < kVector) {
    move_short(to, reinterpret_cast<const Byte*>(&pattern), size);
  } else if (size < kLong) {
    for (size_t done = 0; done + kVector < size; done += kVector) store(to + done, pattern);
    store(to + size - kVector, pattern);
  } else {
    __stosb(to, static_cast<Byte>(value), size);
  }
  return destination;
}

int __cdecl memcmp(const void* first, const void* second, size_t size) {
  const auto* a = static_cast<const Byte*>(first);
  const auto* b = static_cast<const Byte*>(second);
  for (size_t i = 0; i < size; ++i) {
    if (a[i] != b[i]) return a[i] - b[i];
  }
  return 0;
}

}  // extern "C"
