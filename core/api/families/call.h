// What a call of another allocator's function asks for.
#pragma once

#include <array>
#include <bit>

#include "api/families/entry.h"
#include "base/bits.h"
#include "heap/region/block.h"
#include "os/pages.h"

namespace secheap::families {

using Words = std::array<uintptr_t, kMostArguments>;

inline constexpr size_t kLargestSize = SIZE_MAX / 2;

struct Call {
  void* block = nullptr;
  size_t size = 0;  // Above kLargestSize if it is out of range.
  size_t extra = 0;
  size_t alignment = kMinAlignment;
  uintptr_t arena = 0;
  void* result = nullptr;
  const char* text = nullptr;
  size_t text_length = 0;
  bool is_zeroed = false;
  bool is_unusual = false;  // A new block for it has to come from its own allocator, if at all.
};

SECHEAP_INLINE void decode_jemalloc_flags(uint32_t flags, Call& call) {
  constexpr uint32_t kAlignmentBits = 0x3F;
  constexpr uint32_t kZero = 0x40;
  constexpr uint32_t kArenaShift = 20;
  const uint32_t shift = smaller<uint32_t>(flags & kAlignmentBits, 8 * sizeof(size_t) - 1);
  call.alignment = larger(size_t{1} << shift, kMinAlignment);
  call.is_zeroed = (flags & kZero) != 0;
  call.is_unusual |= flags >> kArenaShift != 0;
}

// With an entry that is known when it is compiled, only the work for its own arguments remains.
SECHEAP_INLINE Call decode(const Entry& entry, const Words& words, size_t grain) {
  constexpr uint32_t kHeapZeroMemory = 8;
  Call call{.is_zeroed = entry.has(kZeroed)};
  size_t count = 1;
  size_t limit = SIZE_MAX;
  const auto take = [&](char letter, uintptr_t word) SECHEAP_INLINE_LAMBDA {
    switch (letter) {
      case 's':
        call.size = word;
        break;
      case 'n':
        count = word;
        break;
      case 'a':
        call.is_unusual |= !std::has_single_bit(word) || (entry.shape[0] == 'o' && word < sizeof(void*));
        call.alignment = larger<size_t>(std::bit_floor(word), kMinAlignment);
        break;
      case 'p':
        call.block = pointer_to(word);
        break;
      case 't':
        call.text = pointer_to(word);
        call.is_unusual |= word == 0;
        break;
      case 'l':
        limit = word;
        break;
      case 'f':
        decode_jemalloc_flags(static_cast<uint32_t>(word), call);
        break;
      case 'w':
        call.is_zeroed = (word & kHeapZeroMemory) != 0;
        call.is_unusual |= entry.action == Action::kResize && static_cast<uint32_t>(word) != 0;
        break;
      case 'r':
        call.arena = word;
        break;
      case 'o':
        call.result = pointer_to(word);
        call.is_unusual |= word == 0;
        break;
      case 'x':
        call.extra = word;
        break;
      default:
        call.is_unusual |= letter == 'h' || (letter == 'z' && word != 0);
    }
  };
  [&]<size_t... kPlaces>(std::index_sequence<kPlaces...>) SECHEAP_INLINE_LAMBDA {
    (take(entry.shape[kPlaces], words[kPlaces]), ...);
  }(std::make_index_sequence<kMostArguments>());

  if (call.text != nullptr) {
    while (call.text_length < limit && call.text[call.text_length] != '\0') ++call.text_length;
    call.size = call.text_length + 1;
  }
  if (entry.has(kPageAligned)) call.alignment = os::kPageSize;
  if (entry.has(kWholePages)) grain = os::kPageSize;
  if (count == 1 ? call.size > kLargestSize : count != 0 && call.size > kLargestSize / count) {
    call.size = SIZE_MAX;
    call.is_unusual = true;
  } else {
    call.size = grain == 1 ? call.size * count : align_up(larger<size_t>(call.size * count, 1), grain);
  }
  return call;
}

// Where the caller removes the arguments, more of them do no harm.
SECHEAP_INLINE uintptr_t call_function(void* function, const Entry& entry, const Words& words) {
  using W = uintptr_t;
  if (!entry.has(kStdcall))
    return reinterpret_cast<W (*)(W, W, W, W, W, W)>(function)(words[0], words[1], words[2], words[3],
                                                               words[4], words[5]);
  if (entry.arity() == 3)
    return reinterpret_cast<W(SECHEAP_STDCALL*)(W, W, W)>(function)(words[0], words[1], words[2]);
  return reinterpret_cast<W(SECHEAP_STDCALL*)(W, W, W, W)>(function)(words[0], words[1], words[2], words[3]);
}

}  // namespace secheap::families
