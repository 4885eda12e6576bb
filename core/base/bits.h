// Sizes and bits.
#pragma once

#include <bit>

#include "arch/cpu.h"

namespace secheap {

inline constexpr size_t kKiB = 1024;
inline constexpr size_t kMiB = 1024 * kKiB;
using arch::choose_by_bit, arch::kCacheLine;

template <class T>
constexpr T smaller(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T larger(T a, T b) {
  return a < b ? b : a;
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

}  // namespace secheap
