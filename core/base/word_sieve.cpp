#include "base/word_sieve.h"

#include <immintrin.h>

#include <array>

#include "base/targets.h"
#include "base/vector.h"

namespace secheap {
namespace {

size_t sift_singly(const uintptr_t* words, size_t count, AddressRange range, uintptr_t* found) {
  size_t kept = 0;
  for (size_t at = 0; at < count; ++at) {
    std::memcpy(found + kept, words + at, sizeof *words);
    kept += found[kept] - range.start < range.size ? 1 : 0;
  }
  return kept;
}

// For each choice among eight lanes, the numbers of the chosen ones, a byte each.
constexpr auto kChosenLanes = [] {
  std::array<uint64_t, 256> table{};
  for (unsigned choice = 0; choice < table.size(); ++choice) {
    for (unsigned lane = 8; lane-- > 0;) {
      if ((choice >> lane & 1) != 0) table[choice] = table[choice] << 8 | lane;
    }
  }
  return table;
}();

SECHEAP_BEGIN_TARGET("avx2,popcnt")

SECHEAP_INLINE __m256i splat_word(uintptr_t word) {
  return kIs64Bit ? _mm256_set1_epi64x(static_cast<int64_t>(word))
                  : _mm256_set1_epi32(static_cast<int>(word));
}

// The comparison is signed, so `start` and `size` come with their top bits flipped.
SECHEAP_INLINE char* keep_inside(const uintptr_t* words, __m256i start, __m256i size, char* next) {
  const __m256i loaded = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(words));
  const __m256i inside = kIs64Bit ? _mm256_cmpgt_epi64(size, _mm256_sub_epi64(loaded, start))
                                  : _mm256_cmpgt_epi32(size, _mm256_sub_epi32(loaded, start));
  const auto choice = static_cast<unsigned>(_mm256_movemask_ps(_mm256_castsi256_ps(inside)));
  const __m256i order =
      _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(&kChosenLanes[choice])));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(next), _mm256_permutevar8x32_epi32(loaded, order));
  return next + size_t{4} * static_cast<unsigned>(_mm_popcnt_u32(choice));
}

// Wider registers gain nothing: this already waits for memory.
size_t sift_by_vectors(const uintptr_t* words, size_t count, AddressRange range, uintptr_t* found,
                       const char* ahead) {
  constexpr size_t kLanes = sizeof(__m256i) / sizeof *words;
  constexpr uintptr_t kTopBit = ~(UINTPTR_MAX >> 1);
  const __m256i start = splat_word(range.start ^ kTopBit);
  const __m256i size = splat_word(range.size ^ kTopBit);
  char* next = reinterpret_cast<char*>(found);
  size_t at = 0;
  for (; at + 2 * kLanes <= count; at += 2 * kLanes) {
    prefetch(ahead + at * sizeof *words);
    next = keep_inside(words + at, start, size, next);
    next = keep_inside(words + at + kLanes, start, size, next);
  }
  const auto kept = static_cast<size_t>(reinterpret_cast<uintptr_t*>(next) - found);
  return kept + sift_singly(words + at, count - at, range, found + kept);
}

SECHEAP_END_TARGET

}  // namespace

size_t sift_words(const uintptr_t* words, size_t count, AddressRange range, uintptr_t* found,
                  const char* ahead) {
  return vector_level_in_use() == VectorLevel::kSse2 ? sift_singly(words, count, range, found)
                                                     : sift_by_vectors(words, count, range, found, ahead);
}

}  // namespace secheap
