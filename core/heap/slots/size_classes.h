// The sizes of slots.
#pragma once

#include <array>

#include "heap/region/region.h"

namespace secheap::heap {

// Classes up to this stride serve requests of up to 4 KiB, and get the full entropy and delay.
inline constexpr size_t kLargestSmallStride = 4352;

constexpr size_t next_stride(size_t stride) {
  return stride + larger<size_t>(std::bit_floor(stride) / 16, 16);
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
  return size_t{1} << std::countr_zero(kStrides[size_class]);
}

}  // namespace secheap::heap
