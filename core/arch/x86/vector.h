// The x86 side of arch/vector.h, in SSE2.
#pragma once

#include <emmintrin.h>

#include "arch/words.h"

// A 32-bit source that is built without SSE2 may include these functions, as long as it calls none.
#if defined(__GNUC__) && !defined(__SSE2__)
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

namespace secheap::arch {

using Vector = __m128i;
SECHEAP_INLINE Vector load(const void* at) { return _mm_loadu_si128(static_cast<const Vector*>(at)); }
SECHEAP_INLINE void store(void* at, Vector v) { _mm_storeu_si128(static_cast<Vector*>(at), v); }
SECHEAP_INLINE Vector splat(uint32_t word) { return _mm_set1_epi32(static_cast<int>(word)); }
SECHEAP_INLINE Vector splat_address(uintptr_t word) {
  return kIs64Bit ? _mm_set1_epi64x(static_cast<int64_t>(word)) : splat(static_cast<uint32_t>(word));
}
SECHEAP_INLINE Vector add(Vector a, Vector b) { return _mm_add_epi32(a, b); }
SECHEAP_INLINE Vector add_words(Vector a, Vector b) { return _mm_add_epi64(a, b); }
SECHEAP_INLINE Vector either(Vector a, Vector b) { return _mm_or_si128(a, b); }
SECHEAP_INLINE Vector differ(Vector a, Vector b) { return _mm_xor_si128(a, b); }
SECHEAP_INLINE bool is_clear(Vector v) { return _mm_movemask_epi8(_mm_cmpeq_epi8(v, splat(0))) == 0xFFFF; }
template <int kBits>
SECHEAP_INLINE Vector rotate(Vector v) {
  return either(_mm_slli_epi32(v, kBits), _mm_srli_epi32(v, 32 - kBits));
}

}  // namespace secheap::arch
