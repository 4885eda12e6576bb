// Checks of SecHeap's own invariants. Misuse by the program is never one of them.
#pragma once

#include "arch/compiler.h"

namespace secheap::os {

#ifdef SECHEAP_ASSERTIONS
inline constexpr bool kAsserts = true;
#else
inline constexpr bool kAsserts = false;
#endif

// Prints one line, and ends the process.
[[noreturn]] SECHEAP_COLD void fail_assertion(const char* condition, const char* file, int line);

}  // namespace secheap::os

// For the verify() functions, which only tests call.
#define SECHEAP_REQUIRE(condition) \
  ((condition) ? void() : ::secheap::os::fail_assertion(#condition, __FILE__, __LINE__))

// A release build compiles the condition, and drops it.
#define SECHEAP_ASSERT(condition) (::secheap::os::kAsserts ? SECHEAP_REQUIRE(condition) : void())
