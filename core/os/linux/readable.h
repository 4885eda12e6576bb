// Asks the kernel whether an address that the program gave can be read.
#pragma once

#include <linux/futex.h>

#include <cerrno>
#include <ctime>

#include "base/bits.h"
#include "os/linux/syscall.h"

namespace secheap::os {

// A wait of no time, since every sandbox allows futex. It waits for a value that no lock holds, and so takes
// no other thread's wake-up.
inline bool is_readable(const void* byte) {
  constexpr timespec kNoTime{};
  return system_call(SYS_futex, align_down(address_of(byte), 4), FUTEX_WAIT_PRIVATE, 0x5ec4ea95, &kNoTime) !=
         -EFAULT;
}

// For a range of at most one page.
inline bool is_readable(const void* start, size_t size) {
  const char* last = pointer_to(address_of(start) + size - 1);
  return is_readable(start) &&
         (address_of(start) / arch::kPageSize == address_of(last) / arch::kPageSize || is_readable(last));
}

}  // namespace secheap::os
