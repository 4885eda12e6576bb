#include "preload/next.h"

#include <dlfcn.h>

namespace secheap::preload {
namespace {

#define SECHEAP_NAME(name) #name,
constexpr const char* kNextNames[] = {SECHEAP_NEXT_FUNCTIONS(SECHEAP_NAME)};
#undef SECHEAP_NAME

}  // namespace

void* look_up(Next function) { return dlsym(RTLD_NEXT, kNextNames[static_cast<size_t>(function)]); }

void resolve_next_functions() {
  // A library that comes after glibc finds none, and is not called either.
  for (size_t index = 0; index < static_cast<size_t>(Next::kCount); ++index) {
    next_functions.value[index] = look_up(static_cast<Next>(index));
    if (next_functions.value[index] == nullptr) break;
  }
  next_functions.seal();
}

}  // namespace secheap::preload
