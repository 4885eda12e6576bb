#include "preload/next.h"

#include <cerrno>

#include "preload/libc_symbols.h"

namespace secheap::preload {
namespace {

#define SECHEAP_NAME(name) #name,
constexpr const char* kNextNames[] = {SECHEAP_NEXT_FUNCTIONS(SECHEAP_NAME)};
#undef SECHEAP_NAME

// For a function that an older C library lacks. A program that probes for it has found this library's.
long not_implemented() {
  errno = ENOSYS;
  return -1;
}

}  // namespace

void* look_up(Next function) {
  void* found = find_next(kNextNames[static_cast<size_t>(function)]);
  return found != nullptr || can_serve() ? found : reinterpret_cast<void*>(not_implemented);
}

void resolve_next_functions() {
  // A library that comes after glibc finds none, and is not called either.
  for (size_t index = 0; index < static_cast<size_t>(Next::kCount); ++index) {
    next_functions.value[index] = look_up(static_cast<Next>(index));
    if (next_functions.value[index] == nullptr) break;
  }
  next_functions.seal();
}

}  // namespace secheap::preload
