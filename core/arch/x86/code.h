// The x86 side of arch/code.h, which includes this.
#pragma once

#include <bit>

#include "arch/x86/vector.h"

namespace secheap::arch {

inline constexpr size_t kJumpSize = 5;
inline constexpr size_t kShortJumpSize = 2;
inline constexpr size_t kIndirectJumpSize = 6;
inline constexpr size_t kMostMovedBytes = 72;
inline constexpr uintptr_t kJumpReach = uintptr_t{1} << 31;
inline constexpr ptrdiff_t kShortReach = 128;

// A bit for each of 16 bytes at which follow_reference() may find something.
inline unsigned likely_references(const uint8_t* code) {
  const auto is = [&](size_t offset, uint32_t mask, uint32_t value) {
    const Vector bits = _mm_and_si128(load(code + offset), splat(mask * 0x01010101));
    return static_cast<unsigned>(_mm_movemask_epi8(_mm_cmpeq_epi8(bits, splat(value * 0x01010101))));
  };
  const unsigned branches = is(0, 0xFE, 0xE8) | (is(0, 0xFF, 0x0F) & is(1, 0xF0, 0x80));
  if (!kIs64Bit) return branches;
  return branches | (is(0, 0xFF, 0x8D) & is(1, 0xC7, 0x05)) | (is(1, 0xC7, 0x84) & is(2, 0xC0, 0x80));
}

template <class Finder>
void follow_reference(const uint8_t* at, size_t left, uintptr_t base, Finder& finder) {
  const auto relative = [&](size_t size) { return address_of(at) + size + load_as<int32_t>(at + size - 4); };
  if ((at[0] & 0xFE) == 0xE8) {  // call and jmp
    finder.note(relative(5), at);
  } else if (left >= 6 && at[0] == 0x0F && (at[1] & 0xF0) == 0x80) {  // jcc
    finder.note(relative(6), at);
  } else if (kIs64Bit && left >= 6 && at[0] == 0x8D && (at[1] & 0xC7) == 0x05) {  // lea, from here
    finder.note(relative(6), at);
    finder.in_table(relative(6), relative(6), at);
    finder.in_table(relative(6), base, at);
  } else if (kIs64Bit && left >= 7 && (at[0] == 0x8B || at[0] == 0x63) && (at[1] & 0xC7) == 0x84 &&
             (at[2] & 0xC0) == 0x80) {  // A load from the module's base + a constant + 4 * an index
    finder.in_table(base + load_as<uint32_t>(at + 3), base, at);
  }
}

template <class Finder>
void find_long_references(Code code, uintptr_t base, Finder& finder) {
  constexpr size_t kLongestForm = 7;
  const auto follow = [&](size_t offset) {
    follow_reference(&code[offset], code.size() - offset, base, finder);
  };
  size_t at = 0;
  for (; at + sizeof(Vector) + kLongestForm <= code.size(); at += sizeof(Vector)) {
    for (unsigned found = likely_references(&code[at]); found != 0; found &= found - 1)
      follow(at + std::countr_zero(found));
  }
  for (; at + kJumpSize <= code.size(); ++at) follow(at);
}

template <class Finder>
void find_short_references(Code code, Finder& finder) {
  for (size_t at = 0; at + kShortJumpSize <= code.size(); ++at) {
    const uint8_t opcode = code[at];
    if (opcode == 0xEB || (opcode & 0xF0) == 0x70 || (opcode & 0xFC) == 0xE0)  // jmp, jcc, loop and jecxz
      finder.note(address_of(&code[at]) + kShortJumpSize + load_as<int8_t>(&code[at + 1]), &code[at]);
  }
}

}  // namespace secheap::arch
