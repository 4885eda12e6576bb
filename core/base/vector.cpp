#include "base/vector.h"

#include <immintrin.h>

#ifdef _MSC_VER
#include <intrin.h>
#endif

#include "base/targets.h"

namespace secheap {
namespace {

constexpr size_t kWidestVector = 64;
constexpr size_t kAlwaysWritten = 2048;
constexpr uint32_t kBlockNumbers[kChaChaBlocks] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

constinit VectorLevel vector_level = VectorLevel::kSse2;

namespace sse2 {
using Vector = __m128i;
SECHEAP_INLINE Vector load(const void* at) { return _mm_loadu_si128(static_cast<const Vector*>(at)); }
SECHEAP_INLINE void store(void* at, Vector v) { _mm_storeu_si128(static_cast<Vector*>(at), v); }
SECHEAP_INLINE Vector splat(uint32_t word) { return _mm_set1_epi32(static_cast<int>(word)); }
SECHEAP_INLINE Vector add(Vector a, Vector b) { return _mm_add_epi32(a, b); }
SECHEAP_INLINE Vector either(Vector a, Vector b) { return _mm_or_si128(a, b); }
SECHEAP_INLINE Vector differ(Vector a, Vector b) { return _mm_xor_si128(a, b); }
SECHEAP_INLINE bool is_clear(Vector v) { return _mm_movemask_epi8(_mm_cmpeq_epi8(v, splat(0))) == 0xFFFF; }
template <int kBits>
SECHEAP_INLINE Vector rotate(Vector v) {
  return either(_mm_slli_epi32(v, kBits), _mm_srli_epi32(v, 32 - kBits));
}
#include "base/vector_kernels.inc"
}  // namespace sse2

SECHEAP_BEGIN_TARGET("avx2")
namespace avx2 {
using Vector = __m256i;
SECHEAP_INLINE Vector load(const void* at) { return _mm256_loadu_si256(static_cast<const Vector*>(at)); }
SECHEAP_INLINE void store(void* at, Vector v) { _mm256_storeu_si256(static_cast<Vector*>(at), v); }
SECHEAP_INLINE Vector splat(uint32_t word) { return _mm256_set1_epi32(static_cast<int>(word)); }
SECHEAP_INLINE Vector add(Vector a, Vector b) { return _mm256_add_epi32(a, b); }
SECHEAP_INLINE Vector either(Vector a, Vector b) { return _mm256_or_si256(a, b); }
SECHEAP_INLINE Vector differ(Vector a, Vector b) { return _mm256_xor_si256(a, b); }
SECHEAP_INLINE bool is_clear(Vector v) { return _mm256_testz_si256(v, v) != 0; }
template <int kBits>
SECHEAP_INLINE Vector rotate(Vector v) {
  return either(_mm256_slli_epi32(v, kBits), _mm256_srli_epi32(v, 32 - kBits));
}
#include "base/vector_kernels.inc"  // NOLINT(readability-duplicate-include)
}  // namespace avx2
SECHEAP_END_TARGET

SECHEAP_BEGIN_TARGET("avx512f")
namespace avx512 {
using Vector = __m512i;
SECHEAP_INLINE Vector load(const void* at) { return _mm512_loadu_si512(at); }
SECHEAP_INLINE void store(void* at, Vector v) { _mm512_storeu_si512(at, v); }
SECHEAP_INLINE Vector splat(uint32_t word) { return _mm512_set1_epi32(static_cast<int>(word)); }
SECHEAP_INLINE Vector add(Vector a, Vector b) { return _mm512_add_epi32(a, b); }
SECHEAP_INLINE Vector either(Vector a, Vector b) { return _mm512_or_si512(a, b); }
SECHEAP_INLINE Vector differ(Vector a, Vector b) { return _mm512_xor_si512(a, b); }
SECHEAP_INLINE bool is_clear(Vector v) { return _mm512_test_epi32_mask(v, v) == 0; }
template <int kBits>
SECHEAP_INLINE Vector rotate(Vector v) {
  return _mm512_maskz_rol_epi32(0xFFFF, v, kBits);
}
#include "base/vector_kernels.inc"  // NOLINT(readability-duplicate-include)
}  // namespace avx512
SECHEAP_END_TARGET

struct CpuLeaf {
  uint32_t eax, ebx, ecx, edx;
};

#ifdef _MSC_VER
CpuLeaf ask_cpu(int leaf) {
  int registers[4];
  __cpuidex(registers, leaf, 0);
  return std::bit_cast<CpuLeaf>(registers);
}
uint64_t registers_that_the_system_saves() { return _xgetbv(0); }
#else
CpuLeaf ask_cpu(int leaf) {
  CpuLeaf answer{};
  asm("cpuid" : "=a"(answer.eax), "=b"(answer.ebx), "=c"(answer.ecx), "=d"(answer.edx) : "a"(leaf), "c"(0));
  return answer;
}
__attribute__((target("xsave"))) uint64_t registers_that_the_system_saves() {
  return static_cast<uint64_t>(_xgetbv(0));
}
#endif

constexpr bool has_bit(uint32_t word, int bit) { return ((word >> bit) & 1) != 0; }

}  // namespace

VectorLevel detect_vector_level() {
  constexpr int kOsXsave = 27;
  constexpr int kAvx2 = 5;
  constexpr int kAvx512 = 16;
  constexpr int kVbmi2 = 6;  // Processors without it slow their clock for 512-bit code.
  constexpr uint64_t kYmmState = 0x06;
  constexpr uint64_t kZmmState = 0xE6;
  if (ask_cpu(0).eax < 7 || !has_bit(ask_cpu(1).ecx, kOsXsave)) return VectorLevel::kSse2;
  const uint64_t saved = registers_that_the_system_saves();
  const CpuLeaf features = ask_cpu(7);
  if ((saved & kYmmState) != kYmmState || !has_bit(features.ebx, kAvx2)) return VectorLevel::kSse2;
  const bool wide =
      (saved & kZmmState) == kZmmState && has_bit(features.ebx, kAvx512) && has_bit(features.ecx, kVbmi2);
  return wide ? VectorLevel::kAvx512 : VectorLevel::kAvx2;
}

void use_vector_level(VectorLevel level) { vector_level = level; }
VectorLevel vector_level_in_use() { return vector_level; }

bool is_zero(const char* bytes, size_t size) {
  if (size >= kWidestVector) {
    if (vector_level == VectorLevel::kAvx512) return avx512::is_zero(bytes, size);
    if (vector_level == VectorLevel::kAvx2) return avx2::is_zero(bytes, size);
  }
  if (size >= sse2::kWidth) return sse2::is_zero(bytes, size);
  if (size >= 8) return (load_word(bytes) | load_word(bytes + size - 8)) == 0;
  while (size > 0 && bytes[size - 1] == 0) --size;
  return size == 0;
}

void wipe(char* bytes, size_t size) {
  if (size < sse2::kWidth) {
    std::memset(bytes, 0, size);
  } else if (size < kWidestVector || vector_level == VectorLevel::kSse2) {
    sse2::wipe(bytes, size);
  } else if (vector_level == VectorLevel::kAvx2) {
    avx2::wipe(bytes, size);
  } else {
    avx512::wipe(bytes, size);
  }
}

void chacha_batch(const uint32_t (&key)[8], uint64_t batch, uint32_t* out) {
  uint32_t input[16] = {0x61707865, 0x3320646E, 0x79622D32, 0x6B206574};
  std::memcpy(&input[4], key, sizeof key);
  store_word(&input[12], batch * kChaChaBlocks);
  if (vector_level == VectorLevel::kAvx512) {
    avx512::chacha_batch(input, out);
  } else if (vector_level == VectorLevel::kAvx2) {
    avx2::chacha_batch(input, out);
  } else {
    sse2::chacha_batch(input, out);
  }
}

}  // namespace secheap
