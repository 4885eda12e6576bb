// The few C functions that the DLL needs. They are its own, so that its copies never meet the bounds that it
// puts on the C runtimes. (Those of ntdll would do, but Wine's move a byte at a time.)
#include <cstring>

#include "arch/vector.h"

#if defined(_MSC_VER) && !defined(__clang__)
#pragma function(memcpy, memmove, memset, memcmp)
#endif

namespace {

using namespace secheap::arch;
using Byte = unsigned char;
constexpr size_t kVector = sizeof(Vector);
// From here on, copy_bytes() and fill_bytes() win.
constexpr size_t kLong = 1024;

// For one to two pieces' worth of bytes. A memcpy of a piece would be a call here.
template <size_t kSize>
SECHEAP_INLINE void move_ends(Byte* to, const Byte* from, size_t size) {
  struct Piece {
    Byte bytes[kSize];
  };
  const Piece head = *reinterpret_cast<const Piece*>(from);
  const Piece tail = *reinterpret_cast<const Piece*>(from + size - kSize);
  *reinterpret_cast<Piece*>(to) = head;
  *reinterpret_cast<Piece*>(to + size - kSize) = tail;
}

// Reads all before it writes, so the ranges may overlap.
SECHEAP_INLINE void move_short(Byte* to, const Byte* from, size_t size) {
  if (size >= 8) {
    move_ends<8>(to, from, size);
  } else if (size >= 4) {
    move_ends<4>(to, from, size);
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
    const Vector head = load(from);
    for (size_t end = size; end > kVector; end -= kVector)
      store(to + end - kVector, load(from + end - kVector));
    store(to, head);
  } else if (size < kLong) {
    const Vector tail = load(from + size - kVector);
    for (size_t done = 0; done + kVector < size; done += kVector) store(to + done, load(from + done));
    store(to + size - kVector, tail);
  } else {
    copy_bytes(to, from, size);
  }
  return destination;
}

void* __cdecl memcpy(void* destination, const void* source, size_t size) {
  return memmove(destination, source, size);
}

void* __cdecl memset(void* destination, int value, size_t size) {
  auto* to = static_cast<Byte*>(destination);
  const Vector pattern = splat(static_cast<Byte>(value) * 0x01010101U);
  if (size < kVector) {
    move_short(to, reinterpret_cast<const Byte*>(&pattern), size);
  } else if (size < kLong) {
    for (size_t done = 0; done + kVector < size; done += kVector) store(to + done, pattern);
    store(to + size - kVector, pattern);
  } else {
    fill_bytes(to, static_cast<Byte>(value), size);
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
