#include "preload/environment.h"

#include <sys/auxv.h>
#include <unistd.h>

#include "base/text.h"

extern "C" void* __libc_stack_end;

namespace secheap::preload {

// The kernel starts a stack with the count of arguments, the arguments, a null and the environment.
void find_environment() {
  constexpr long kMostArguments = 1 << 24;
  if (environ != nullptr) return;
  auto* start = static_cast<long*>(__libc_stack_end);
  if (start[0] >= 0 && start[0] < kMostArguments && start[1 + start[0]] == 0)
    environ = reinterpret_cast<char**>(start + 1) + start[0] + 1;
}

std::string_view variable_in(char* const* environment, std::string_view prefix) {
  for (char* const* entry = environment; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with(prefix)) return slice(text, prefix.size(), text.size());
  }
  return {};
}

std::string_view variable(std::string_view prefix) {
  return getauxval(AT_SECURE) != 0 ? std::string_view() : variable_in(environ, prefix);
}

}  // namespace secheap::preload
