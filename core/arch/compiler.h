// The few things that GCC, Clang and MSVC spell differently.
#pragma once

#if defined(_MSC_VER) && !defined(__clang__)
// arch/cpu.h declares this one.
#define SECHEAP_RETURN_ADDRESS _ReturnAddress()
#define SECHEAP_INLINE __forceinline
#define SECHEAP_INLINE_LAMBDA
#define SECHEAP_NOINLINE __declspec(noinline)
#define SECHEAP_COLD __declspec(noinline)
#define SECHEAP_UNCHECKED_RACE
#else
#define SECHEAP_RETURN_ADDRESS __builtin_return_address(0)
#define SECHEAP_INLINE __attribute__((always_inline)) inline
#define SECHEAP_INLINE_LAMBDA __attribute__((always_inline))
#define SECHEAP_NOINLINE __attribute__((noinline))
#define SECHEAP_COLD __attribute__((noinline, cold))
// Marks a read that may race by design, and whose result is confirmed before it is believed.
#define SECHEAP_UNCHECKED_RACE __attribute__((no_sanitize("thread")))
#endif

// Directives for the linker of ELF files, which take effect before the names are declared.
#define SECHEAP_WEAK_IMPORTS(names) asm(".weak " names)
#define SECHEAP_EXPORT_AS(function, versioned_name) asm(".symver " #function ", " versioned_name)
