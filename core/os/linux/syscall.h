// System calls that bypass libc: they leave errno alone, are no cancellation points, and cannot be
// interposed by a library that allocates.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <type_traits>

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
inline long enter_kernel(const Call& call) {
  register long r10 asm("r10") = call.arguments[3];
  register long r8 asm("r8") = call.arguments[4];
  register long r9 asm("r9") = call.arguments[5];
  long result = call.number;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(call.arguments[0]), "S"(call.arguments[1]), "d"(call.arguments[2]), "r"(r10), "r"(r8),
                 "r"(r9)
               : "rcx", "r11", "memory");
  return result;
}

// A call that a sandbox might punish is not made, and fails with EPERM. See os/linux/sandbox.h.
long call_if_allowed(const Call& call);

template <class... Arguments>
long system_call(long number, Arguments... arguments) {
  return call_if_allowed({number, {to_register(arguments)...}});
}

}  // namespace secheap::os
