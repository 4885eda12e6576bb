// System calls that bypass libc: they leave errno alone, are no cancellation points, and cannot be
// interposed by a library that allocates.
#pragma once

#include <sys/syscall.h>

#include <cstdint>
#include <type_traits>

namespace secheap::os {

template <class T>
long to_register(T value) {
  if constexpr (std::is_pointer_v<T> || std::is_null_pointer_v<T>) {
    return reinterpret_cast<long>(value);
  } else {
    return static_cast<long>(value);
  }
}

// Returns the result, or minus the error number.
template <class... Arguments>
long system_call(long number, Arguments... arguments) {
  const long values[6] = {to_register(arguments)...};
  register long r10 asm("r10") = values[3];
  register long r8 asm("r8") = values[4];
  register long r9 asm("r9") = values[5];
  long result = number;
  asm volatile("syscall"
               : "+a"(result)
               : "D"(values[0]), "S"(values[1]), "d"(values[2]), "r"(r10), "r"(r8), "r"(r9)
               : "rcx", "r11", "memory");
  return result;
}

}  // namespace secheap::os
