// The loops that gain from wide registers. Each exists for SSE2, AVX2 and AVX-512, and is chosen at run time.
#pragma once

#include <emmintrin.h>

#include <array>

#include "base/bits.h"

namespace secheap {

enum class VectorLevel : uint8_t { kSse2, kAvx2, kAvx512 };

// The widest that the processor and the system support.
VectorLevel detect_vector_level();
// SSE2 serves until this is called.
void use_vector_level(VectorLevel level);
VectorLevel vector_level_in_use();

bool is_zero(const char* bytes, size_t size);
// Zeroes the bytes. In a long range it writes only where they are not zero yet, so that pages which the
// program never touched stay unbacked.
void wipe(char* bytes, size_t size);

inline constexpr size_t kChaChaBlocks = 16;
inline constexpr size_t kChaChaWords = 16 * kChaChaBlocks;

// Sixteen blocks of ChaCha8, from block 16 * `batch` on. Word w of block b goes to out[16 * w + b].
void chacha_batch(const uint32_t (&key)[8], uint64_t batch, uint32_t* out);

SECHEAP_INLINE void prefetch(const void* address) {
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0);
}

// The offsets of four pieces, which may overlap, that cover one to four pieces' worth of bytes.
SECHEAP_INLINE std::array<size_t, 4> four_pieces(size_t size, size_t piece) {
  const size_t last = size - piece;
  const size_t inner = smaller(last, piece);
  return {0, inner, last - inner, last};
}

// For 16 to kShortRun bytes, with one branch and no call.
inline constexpr size_t kShortRun = 128;

template <class Visit>
SECHEAP_INLINE void cover_short_run(size_t size, Visit visit) {
  if (size <= 64) {
    const auto [a, b, c, d] = four_pieces(size, 16);
    visit(a), visit(b), visit(c), visit(d);
  } else {
    const size_t last = size - 16;
    visit(0), visit(16), visit(32), visit(48);
    visit(last - 48), visit(last - 32), visit(last - 16), visit(last);
  }
}

SECHEAP_INLINE bool is_zero_short(const char* bytes, size_t size) {
  __m128i seen = _mm_setzero_si128();
  cover_short_run(size, [&](size_t offset) {
    seen = _mm_or_si128(seen, _mm_loadu_si128(reinterpret_cast<const __m128i*>(bytes + offset)));
  });
  return _mm_movemask_epi8(_mm_cmpeq_epi8(seen, _mm_setzero_si128())) == 0xFFFF;
}

SECHEAP_INLINE void wipe_short(char* bytes, size_t size) {
  cover_short_run(size, [bytes](size_t offset) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes + offset), _mm_setzero_si128());
  });
}

// Most copies are this short, and take less time than a call.
inline constexpr size_t kTinyRun = 32;

// For one to two pieces' worth of bytes.
template <class Piece>
SECHEAP_INLINE void move_both_ends(char* to, const char* from, size_t size) {
  Piece first;
  Piece last;
  std::memcpy(&first, from, sizeof first);
  std::memcpy(&last, from + size - sizeof last, sizeof last);
  std::memcpy(to, &first, sizeof first);
  std::memcpy(to + size - sizeof last, &last, sizeof last);
}

// The ranges may overlap.
SECHEAP_INLINE void move_tiny(char* to, const char* from, size_t size) {
  if (size >= 8) {
    size > 16 ? move_both_ends<__m128i>(to, from, size) : move_both_ends<uint64_t>(to, from, size);
  } else if (size >= 4) {
    move_both_ends<uint32_t>(to, from, size);
  } else if (size != 0) {
    const char middle = from[size / 2];
    move_both_ends<char>(to, from, size);
    to[size / 2] = middle;
  }
}

// For any size, where most are short.
SECHEAP_INLINE bool is_zero_any(const char* bytes, size_t size) {
  return size - 16 <= kShortRun - 16 ? is_zero_short(bytes, size) : is_zero(bytes, size);
}

SECHEAP_INLINE void wipe_any(char* bytes, size_t size) {
  if (size - 16 <= kShortRun - 16) {
    wipe_short(bytes, size);
  } else {
    wipe(bytes, size);
  }
}

}  // namespace secheap
