// Addresses and unaligned words. Every processor that SecHeap serves stores the low byte of a word first.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "arch/compiler.h"

namespace secheap {

inline constexpr bool kIs64Bit = sizeof(void*) == 8;

// `alignment` is a power of two.
constexpr size_t align_down(size_t value, size_t alignment) { return value & ~(alignment - 1); }
constexpr size_t align_up(size_t value, size_t alignment) {
  return align_down(value + alignment - 1, alignment);
}

SECHEAP_INLINE uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

template <class T = char>
SECHEAP_INLINE T* pointer_to(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

inline char* align_down(const char* pointer, size_t alignment) {
  return pointer_to(align_down(address_of(pointer), alignment));
}
inline char* align_up(const char* pointer, size_t alignment) {
  return pointer_to(align_up(address_of(pointer), alignment));
}

template <class T>
SECHEAP_INLINE T load_as(const void* from) {
  T value{};
  std::memcpy(&value, from, sizeof value);
  return value;
}

SECHEAP_INLINE uint64_t load_word(const void* from) { return load_as<uint64_t>(from); }

SECHEAP_INLINE void store_word(void* to, uint64_t word) { std::memcpy(to, &word, sizeof word); }

}  // namespace secheap
