// System calls that bypass libc: they leave errno alone, are no cancellation points, and cannot be
// interposed by a library that allocates.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstdint>
#include <ctime>
#include <type_traits>

#include "arch/abi.h"
#include "base/bits.h"

namespace secheap::os {

struct Call {
  long number;
  long arguments[6];
};

template <class T>
long to_register(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Each call below returns the result, or minus the error number.

// For a call that is the program's own, and so for it to answer for.
inline long enter_kernel(const Call& call) { return arch::enter_kernel(call.number, call.arguments); }

// A call that a sandbox might punish is not made, and fails with EPERM. See os/linux/sandbox.h.
long call_if_allowed(const Call& call);

template <class... Arguments>
long system_call(long number, Arguments... arguments) {
  return call_if_allowed({number, {to_register(arguments)...}});
}

// Asks the kernel whether an address that the program gave can be read.
// The call is a wait of no time, since every sandbox allows futex. It waits for a value that no lock holds,
// and so takes no other thread's wake-up.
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
