// The side of arch/abi.h for Windows on x86 and x64.
#pragma once

#include <windows.h>

#include "arch/cpu.h"

namespace secheap::arch {

inline constexpr WORD kMachine32 = IMAGE_FILE_MACHINE_I386;
inline constexpr WORD kMachine64 = IMAGE_FILE_MACHINE_AMD64;
inline constexpr WORD kMachine = kIs64Bit ? kMachine64 : kMachine32;

using Context = CONTEXT;

#ifdef _WIN64
inline uintptr_t copy_source(const Context& context) { return context.Rsi; }
inline uintptr_t copy_destination(const Context& context) { return context.Rdi; }
inline void abandon_copy(Context& context) { context.Rcx = 0; }
#else
inline uintptr_t copy_source(const Context& context) { return context.Esi; }
inline uintptr_t copy_destination(const Context& context) { return context.Edi; }
inline void abandon_copy(Context& context) { context.Ecx = 0; }
#endif

// Makes a context in `buffer` that asks for every register which can hold a pointer. Null if that fails.
inline Context* make_whole_context(void* buffer, DWORD size) {
  constexpr DWORD kX87AndSse = kIs64Bit ? 0 : 0x28;
  constexpr DWORD kRegisters = CONTEXT_FULL | kX87AndSse;             // NOLINT(misc-redundant-expression)
  constexpr DWORD kWideRegisters = (kRegisters & 0xFFFF0000) | 0x40;  // CONTEXT_XSTATE
  constexpr DWORD64 kVectorFeatures = 0xE4;                           // AVX and AVX-512.
  const bool is_wide = (GetEnabledXStateFeatures() & kVectorFeatures) != 0;
  Context* context = nullptr;
  if (InitializeContext(buffer, kRegisters | (is_wide ? kWideRegisters : 0), &context, &size) == FALSE)
    return nullptr;
  return !is_wide || SetXStateFeaturesMask(context, kVectorFeatures) != FALSE ? context : nullptr;
}

}  // namespace secheap::arch
