// System calls that bypass libc: they leave errno alone, are no cancellation points, and cannot be
// interposed by a library that allocates.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <type_traits>

#include "arch/abi.h"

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

// These return the result, or minus the error number.

// For a call that is the program's own, and so for it to answer for.
inline long enter_kernel(const Call& call) { return arch::enter_kernel(call.number, call.arguments); }

// A call that a sandbox might punish is not made, and fails with EPERM. See os/linux/sandbox.h.
long call_if_allowed(const Call& call);

template <class... Arguments>
long system_call(long number, Arguments... arguments) {
  return call_if_allowed({number, {to_register(arguments)...}});
}

}  // namespace secheap::os
