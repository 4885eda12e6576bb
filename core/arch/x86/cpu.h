// The x86 side of arch/cpu.h, which includes this.
#pragma once

#ifdef _MSC_VER
#include <intrin.h>
#endif

#if defined(__i386__) || defined(_M_IX86)
#define SECHEAP_STDCALL __stdcall
#define SECHEAP_TEB "%%fs"
#else
#define SECHEAP_STDCALL
#define SECHEAP_TEB "%%gs"
#endif

namespace secheap::arch {

inline constexpr size_t kPageSize = 4096;
inline constexpr size_t kCacheLine = 64;
inline constexpr unsigned kAddressBits = kIs64Bit ? 47 : 32;
inline constexpr uint64_t kTimestampsPerMillisecond = 1 << 21;

// x86 keeps stores in order, and loads too.
SECHEAP_INLINE void store_fence() { compiler_fence(); }
SECHEAP_INLINE void load_fence() { compiler_fence(); }

#ifdef __GNUC__

SECHEAP_INLINE void relax() { __builtin_ia32_pause(); }
SECHEAP_INLINE void prefetch(const void* address) { __builtin_prefetch(address); }
SECHEAP_INLINE void fault_in_for_writing(char* byte) { asm volatile("orb $0, %0" : "+m"(*byte)); }
SECHEAP_INLINE uint64_t timestamp() { return __builtin_ia32_rdtsc(); }

template <uint32_t kBit, class T>
SECHEAP_INLINE T* choose_by_bit(uint32_t word, T* yes, T* no) {
  asm("test %3, %1; cmovz %2, %0" : "+r"(yes) : "r"(word), "r"(no), "i"(kBit) : "cc");
  return yes;
}

SECHEAP_INLINE void copy_bytes(void* to, const void* from, size_t size) {
  asm volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}
SECHEAP_INLINE void fill_bytes(void* to, uint8_t value, size_t size) {
  asm volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(value) : "memory");
}

SECHEAP_INLINE uintptr_t read_teb(size_t offset) {
  uintptr_t word = 0;
  asm volatile("mov " SECHEAP_TEB ":(%1), %0" : "=r"(word) : "r"(offset));
  return word;
}
SECHEAP_INLINE void write_teb(size_t offset, uintptr_t word) {
  asm volatile("mov %0, " SECHEAP_TEB ":(%1)" : : "r"(word), "r"(offset));
}

[[noreturn]] SECHEAP_INLINE void fail_fast(unsigned code) {
  asm volatile("int $0x29" : : "c"(code));
  __builtin_unreachable();
}

#else

SECHEAP_INLINE void relax() { _mm_pause(); }
SECHEAP_INLINE void prefetch(const void* address) {
  _mm_prefetch(static_cast<const char*>(address), _MM_HINT_T0);
}
SECHEAP_INLINE void fault_in_for_writing(char* /*byte*/) {}
SECHEAP_INLINE uint64_t timestamp() { return __rdtsc(); }

template <uint32_t kBit, class T>
SECHEAP_INLINE T* choose_by_bit(uint32_t word, T* yes, T* no) {
  return (word & kBit) != 0 ? yes : no;
}

SECHEAP_INLINE void copy_bytes(void* to, const void* from, size_t size) {
  __movsb(static_cast<uint8_t*>(to), static_cast<const uint8_t*>(from), size);
}
SECHEAP_INLINE void fill_bytes(void* to, uint8_t value, size_t size) {
  __stosb(static_cast<uint8_t*>(to), value, size);
}

#ifdef _WIN64
SECHEAP_INLINE uintptr_t read_teb(size_t offset) { return __readgsqword(static_cast<uint32_t>(offset)); }
SECHEAP_INLINE void write_teb(size_t offset, uintptr_t word) {
  __writegsqword(static_cast<uint32_t>(offset), word);
}
#else
SECHEAP_INLINE uintptr_t read_teb(size_t offset) { return __readfsdword(offset); }
SECHEAP_INLINE void write_teb(size_t offset, uintptr_t word) { __writefsdword(offset, word); }
#endif

[[noreturn]] SECHEAP_INLINE void fail_fast(unsigned code) { __fastfail(code); }

#endif

}  // namespace secheap::arch
