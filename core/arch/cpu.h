// The processor. Each kind has a folder here, whose cpu.h defines these in secheap::arch:
//
//   kPageSize, kCacheLine     in bytes
//   kAddressBits              no address that the system gives unasked has more
//   store_fence()             other threads see the stores before it no later than the stores after it
//   load_fence()              the loads before it see nothing newer than the loads after it
//   relax()                   one round of a loop that waits for another thread
//   prefetch(address)         any address will do
//   fault_in_for_writing(p)   makes the byte's page present and writable with one fault, and keeps the byte
//   choose_by_bit<k>(w, a, b) `w & k ? a : b`, for a bit that no branch predictor could guess
//   timestamp()               a fine clock that needs no system call, of about kTimestampsPerMillisecond
//   copy_bytes(to, from, n)   copies forwards, quickly if long. A fault handler can end it: see arch/abi.h.
//   fill_bytes(to, value, n)  the same for memset
//   read_teb(offset), write_teb(offset, word)   on Windows, a word of this thread's environment block
//   fail_fast(code)           on Windows, ends the process and passes by its exception handlers
//
// and the macro SECHEAP_STDCALL, the calling convention of Win32's functions.
//
// Where the order of plain or relaxed accesses matters, the code has one of the four fences. Each of them
// also holds the compiler.
#pragma once

#include <atomic>

#include "arch/words.h"

namespace secheap::arch {

// Enough for an observer that has interrupted this thread: a signal handler, or a thread that has suspended
// it or has forced a fence on it through the system.
SECHEAP_INLINE void compiler_fence() { std::atomic_signal_fence(std::memory_order_seq_cst); }

// Also keeps a load from passing an earlier store, which every processor otherwise allows.
SECHEAP_INLINE void full_fence() { std::atomic_thread_fence(std::memory_order_seq_cst); }

// Whether the processor has a generator of random numbers. Asking may take a trip through the hypervisor.
bool has_generator();
// Zero if the generator keeps failing.
uint32_t read_generator();

}  // namespace secheap::arch

#if defined(__x86_64__) || defined(__i386__) || defined(_M_X64) || defined(_M_IX86)
#include "arch/x86/cpu.h"
#else
#error "core/arch has no folder for this processor"
#endif
