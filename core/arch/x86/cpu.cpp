// What this processor can do.
#include "arch/cpu.h"

#include <immintrin.h>

#include <bit>

#include "arch/vector.h"

namespace secheap::arch {
namespace {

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
  if (ask_cpu(0).eax < 7 || !has_bit(ask_cpu(1).ecx, kOsXsave)) return VectorLevel::k128Bits;
  const uint64_t saved = registers_that_the_system_saves();
  const CpuLeaf features = ask_cpu(7);
  if ((saved & kYmmState) != kYmmState || !has_bit(features.ebx, kAvx2)) return VectorLevel::k128Bits;
  const bool wide =
      (saved & kZmmState) == kZmmState && has_bit(features.ebx, kAvx512) && has_bit(features.ecx, kVbmi2);
  return wide ? VectorLevel::k512Bits : VectorLevel::k256Bits;
}

bool has_generator() {
  constexpr int kRdrand = 30;
  return has_bit(ask_cpu(1).ecx, kRdrand);
}

#ifdef __GNUC__
[[gnu::target("rdrnd")]]
#endif
uint32_t read_generator() {
  constexpr int kTries = 10;
  unsigned word = 0;
  for (int tries = 0; tries < kTries && _rdrand32_step(&word) == 0; ++tries) relax();
  return word;
}

}  // namespace secheap::arch
