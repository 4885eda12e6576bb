#include "config/active.h"
#include "preload/copies.h"
#include "preload/libc_symbols.h"

namespace secheap::preload {

void* early_move(void* to, const void* from, size_t size) {
  auto* target = static_cast<volatile char*>(to);
  const auto* source = static_cast<const char*>(from);
  for (size_t i = 0; i < size; ++i) {
    const size_t at = target < source ? i : size - 1 - i;
    target[at] = source[at];
  }
  return to;
}

void* early_fill(void* to, int value, size_t size) {
  for (size_t i = 0; i < size; ++i) static_cast<volatile char*>(to)[i] = static_cast<char>(value);
  return to;
}

void resolve_copies() {
  // memmove stands in for memcpy too: it is as fast, and old programs expect a memcpy that allows overlap.
  void* move = find_next("memmove");
  void* fill = find_next("memset");
  // A library that comes after glibc finds none, and is not called either.
  if (move != nullptr) copies.value.move = reinterpret_cast<decltype(Copies::move)>(move);
  if (fill != nullptr) copies.value.fill = reinterpret_cast<decltype(Copies::fill)>(fill);
  copies.value.bounded = active_options().bound_reads != 0 || active_options().bound_writes != 0;
  copies.seal();
}

// The linker sends this library's own copies here, past the checks: they touch freed slots and canaries.
extern "C" void* __wrap_memcpy(void* to, const void* from, size_t size) {
  return copies.value.move(to, from, size);
}
extern "C" void* __wrap_memmove(void* to, const void* from, size_t size) {
  return copies.value.move(to, from, size);
}
extern "C" void* __wrap_memset(void* to, int value, size_t size) {
  return copies.value.fill(to, value, size);
}

}  // namespace secheap::preload
