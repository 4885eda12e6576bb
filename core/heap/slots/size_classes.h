// The sizes of slots. A slot holds a block, at least one byte of its canary, and the byte before the next
// slot.
#pragma once

#include <array>

#include "base/bits.h"

namespace secheap::heap {

inline constexpr size_t kSlotOverhead = 2;
inline constexpr size_t kLargestStride = 64 * kKiB;
inline constexpr size_t kLargestSlotRequest = kLargestStride - kSlotOverhead;
// Classes up to this stride serve requests of up to 4 KiB, and get the full entropy and delay.
inline constexpr size_t kLargestSmallStride = 4608;

constexpr size_t next_stride(size_t stride) {
  const size_t per_doubling = stride < 16 * kKiB ? 8 : 4;
  return stride + larger<size_t>(std::bit_floor(stride) / per_doubling, 16);
}

inline constexpr size_t kClassCount = [] {
  size_t count = 0;
  for (size_t stride = 16; stride <= kLargestStride; stride = next_stride(stride)) ++count;
  return count;
}();

inline constexpr auto kStrides = [] {
  std::array<uint32_t, kClassCount> strides{16};
  for (size_t i = 1; i < kClassCount; ++i) strides[i] = static_cast<uint32_t>(next_stride(strides[i - 1]));
  return strides;
}();

inline constexpr auto kClassByGrain = [] {
  std::array<uint8_t, kLargestStride / 16> classes{};
  uint8_t size_class = 0;
  for (size_t grain = 0; grain < classes.size(); ++grain) {
    if (kStrides[size_class] <= 16 * grain) ++size_class;
    classes[grain] = size_class;
  }
  return classes;
}();

// `size` is at most kLargestSlotRequest.
SECHEAP_INLINE constexpr size_t grain_of(size_t size) { return (size + kSlotOverhead - 1) / 16; }
// The class that fits best. See also heap/slots/class_map.h.
constexpr size_t class_of(size_t size) { return kClassByGrain[grain_of(size)]; }

inline constexpr size_t kSmallClassCount = class_of(kLargestSmallStride - kSlotOverhead) + 1;

// Every slot of the class is aligned to this.
constexpr size_t alignment_of(size_t size_class) {
  return smaller<size_t>(size_t{1} << std::countr_zero(kStrides[size_class]), 4 * kKiB);
}

}  // namespace secheap::heap
