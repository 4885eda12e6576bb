// Which heap serves the process.
#pragma once

#include <cstdint>

#include "arch/compiler.h"
#include "os/pages.h"

// Marks a definition that takes the place of libc's.
#define SECHEAP_EXPORT extern "C" [[gnu::visibility("default")]]

namespace secheap::preload {

enum class Mode : uint8_t {
  kNotStarted,
  kSecure,
  kSystem,     // glibc's heap, with the quarantine.
  kLeftAlone,  // Every call goes on to the allocator that the program would have had.
  kIdle,       // The same, where the library steps aside. No heap and no handler has started.
};

inline constinit os::Sealed<Mode> sealed_mode{};

// The first call may come before the library's constructor. See preload/startup.cpp.
void start_heap();

SECHEAP_INLINE Mode mode() {
  if (sealed_mode.value == Mode::kNotStarted) [[unlikely]]
    start_heap();
  return sealed_mode.value;
}

SECHEAP_INLINE bool is_left_alone() { return mode() >= Mode::kLeftAlone; }

}  // namespace secheap::preload
