#pragma once

// Only the code between these two may use the named instructions.
#define SECHEAP_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define SECHEAP_BEGIN_TARGET(name) \
  SECHEAP_PRAGMA(clang attribute push(__attribute__((target(name))), apply_to = function))
#define SECHEAP_END_TARGET SECHEAP_PRAGMA(clang attribute pop)
#elif defined(__GNUC__)
#define SECHEAP_BEGIN_TARGET(name) SECHEAP_PRAGMA(GCC push_options) SECHEAP_PRAGMA(GCC target(name))
#define SECHEAP_END_TARGET SECHEAP_PRAGMA(GCC pop_options)
#else
#define SECHEAP_BEGIN_TARGET(name)
#define SECHEAP_END_TARGET
#endif
