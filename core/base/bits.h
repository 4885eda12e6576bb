// Sizes, alignment and unaligned words.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/compiler.h"

namespace secheap {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
inline constexpr size_t kCacheLine = 64;
inline constexpr bool kIs64Bit = sizeof(void*) == 8;

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T larger(T a, T b) {
  return a < b ? b : a;
}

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

// `word & kBit ? yes : no`, for a bit that no branch predictor could guess.
template <uint32_t kBit, class T>
SECHEAP_INLINE T* choose_by_bit(uint32_t word, T* yes, T* no) {
#ifdef __GNUC__
  asm("test %3, %1; cmovz %2, %0" : "+r"(yes) : "r"(word), "r"(no), "i"(kBit) : "cc");
  return yes;
#else
  return (word & kBit) != 0 ? yes : no;
#endif
}

// std::popcount is a call, where the build may not assume the instruction.
constexpr size_t count_bits(uint64_t word) {
  word -= (word >> 1) & 0x5555555555555555;
  word = (word & 0x3333333333333333) + ((word >> 2) & 0x3333333333333333);
  return static_cast<size_t>((((word + (word >> 4)) & 0x0F0F0F0F0F0F0F0F) * 0x0101010101010101) >> 56);
}

// Bits [first, last] of a word.
constexpr uint64_t bit_range(size_t first, size_t last) {
  return (~uint64_t{0} << first) & (~uint64_t{0} >> (63 - last));
}

// Calls visit(first, length) for each run of set bits.
template <class Visit>
void for_each_run(uint64_t word, Visit visit) {
  while (word != 0) {
    const auto first = static_cast<size_t>(std::countr_zero(word));
    const auto length = static_cast<size_t>(std::countr_one(word >> first));
    visit(first, length);
    word &= ~bit_range(first, first + length - 1);
  }
}

SECHEAP_INLINE uint64_t load_word(const void* from) {
  uint64_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return word;
}

SECHEAP_INLINE void store_word(void* to, uint64_t word) { std::memcpy(to, &word, sizeof word); }

}  // namespace secheap
