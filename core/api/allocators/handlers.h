// The handlers that replace a private allocator's functions, and how they decode a call.
#pragma once

#include <array>
#include <atomic>
#include <bit>

#include "api/allocators/table.h"
#include "base/bits.h"
#include "heap/region/block.h"
#include "os/pages.h"

namespace secheap::allocators {

// For each allocator and row, the way to the allocator's own function.
inline constinit os::Sealed<void* [kAllocatorCount][kMaxRows]> originals {};

// Set for an allocator that serves its new blocks itself again.
inline constinit std::atomic<bool> passes_through[kAllocatorCount]{};

void* handler_of(AllocatorId id, size_t row);

using Words = std::array<uintptr_t, kMaxArguments>;

inline constexpr size_t kLargestSize = SIZE_MAX / 2;

// What a call asks for.
struct Request {
  void* block = nullptr;
  size_t size = 0;  // Above kLargestSize if it is out of range.
  size_t extra = 0;
  size_t alignment = kMinAlignment;
  uintptr_t arena = 0;
  void* result = nullptr;
  const char* text = nullptr;
  size_t text_length = 0;
  bool is_zeroed = false;
  bool needs_original = false;  // Only the private allocator can serve a new block for this request.
};

SECHEAP_INLINE void decode_jemalloc_flags(uint32_t flags, Request& request) {
  constexpr uint32_t kAlignmentBits = 0x3F;
  constexpr uint32_t kZero = 0x40;
  constexpr uint32_t kArenaShift = 20;
  const uint32_t shift = smaller<uint32_t>(flags & kAlignmentBits, 8 * sizeof(size_t) - 1);
  request.alignment = larger(size_t{1} << shift, kMinAlignment);
  request.is_zeroed = (flags & kZero) != 0;
  request.needs_original |= flags >> kArenaShift != 0;
}

// With a function that is known at compile time, only the work for its own arguments remains.
SECHEAP_INLINE Request decode(const Signature& signature, const Words& words, size_t size_step) {
  constexpr uint32_t kHeapZeroMemory = 8;
  Request request{.is_zeroed = signature.has(kZeroed)};
  size_t count = 1;
  size_t limit = SIZE_MAX;
  const auto take = [&](char letter, uintptr_t word) SECHEAP_INLINE_LAMBDA {
    switch (letter) {
      case 's':
        request.size = word;
        break;
      case 'n':
        count = word;
        break;
      case 'a':
        request.needs_original |=
            !std::has_single_bit(word) || (signature.arguments[0] == 'o' && word < sizeof(void*));
        request.alignment = larger<size_t>(std::bit_floor(word), kMinAlignment);
        break;
      case 'p':
        request.block = pointer_to(word);
        break;
      case 't':
        request.text = pointer_to(word);
        request.needs_original |= word == 0;
        break;
      case 'l':
        limit = word;
        break;
      case 'f':
        decode_jemalloc_flags(static_cast<uint32_t>(word), request);
        break;
      case 'w':
        request.is_zeroed = (word & kHeapZeroMemory) != 0;
        request.needs_original |= signature.action == Action::kResize && static_cast<uint32_t>(word) != 0;
        break;
      case 'r':
        request.arena = word;
        break;
      case 'o':
        request.result = pointer_to(word);
        request.needs_original |= word == 0;
        break;
      case 'x':
        request.extra = word;
        break;
      default:
        request.needs_original |= letter == 'h' || (letter == 'z' && word != 0);
    }
  };
  [&]<size_t... kPositions>(std::index_sequence<kPositions...>) SECHEAP_INLINE_LAMBDA {
    (take(signature.arguments[kPositions], words[kPositions]), ...);
  }(std::make_index_sequence<kMaxArguments>());

  if (request.text != nullptr) {
    while (request.text_length < limit && request.text[request.text_length] != '\0') ++request.text_length;
    request.size = request.text_length + 1;
  }
  if (signature.has(kPageAligned)) request.alignment = os::kPageSize;
  if (signature.has(kWholePages)) size_step = os::kPageSize;
  if (count == 1 ? request.size > kLargestSize : count != 0 && request.size > kLargestSize / count) {
    request.size = SIZE_MAX;
    request.needs_original = true;
  } else {
    request.size =
        size_step == 1 ? request.size * count : align_up(larger<size_t>(request.size * count, 1), size_step);
  }
  return request;
}

// Where the caller removes the arguments, more of them do no harm.
SECHEAP_INLINE uintptr_t call_function(void* function, const Signature& signature, const Words& words) {
  using W = uintptr_t;
  if (!signature.has(kStdcall))
    return reinterpret_cast<W (*)(W, W, W, W, W, W)>(function)(words[0], words[1], words[2], words[3],
                                                               words[4], words[5]);
  if (signature.arity() == 3)
    return reinterpret_cast<W(SECHEAP_STDCALL*)(W, W, W)>(function)(words[0], words[1], words[2]);
  return reinterpret_cast<W(SECHEAP_STDCALL*)(W, W, W, W)>(function)(words[0], words[1], words[2], words[3]);
}

}  // namespace secheap::allocators
