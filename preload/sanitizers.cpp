#include "preload/sanitizers.h"

#include <sys/auxv.h>
#include <unistd.h>

#include "base/bits.h"
#include "base/text.h"
#include "os/linux/syscall.h"
#include "preload/environment.h"
#include "preload/libc_symbols.h"
#include "preload/mode.h"

extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_init();
[[gnu::weak, gnu::visibility("default")]] void __lsan_init();
[[gnu::weak, gnu::visibility("default")]] void __msan_init();
[[gnu::weak, gnu::visibility("default")]] void __tsan_init();
}

namespace secheap::preload {
namespace {

constexpr char kAnyLinkOrder[] = "verify_asan_link_order=0";
constexpr std::string_view kAsanOptions = "ASAN_OPTIONS=";

}  // namespace

SECHEAP_EXPORT const char* __asan_default_options() { return kAnyLinkOrder; }

bool has_sanitizer() {
  return __asan_init != nullptr || __lsan_init != nullptr || __msan_init != nullptr || __tsan_init != nullptr;
}

void let_sanitizer_start(char** arguments) {
  const std::string_view given = variable(kAsanOptions);
  // A runtime that is part of the program has its own malloc, and does not check the order.
  if (__asan_init == nullptr || is_ours("__asan_default_options") || !is_ours("malloc") ||
      given.find("verify_asan_link_order") != std::string_view::npos || getauxval(AT_SECURE) != 0)
    return;
  Text<8 * kKiB> setting;
  setting << kAsanOptions << kAnyLinkOrder << ':' << given;
  size_t count = 0;
  while (environ[count] != nullptr) ++count;
  auto** variables = static_cast<const char**>(__builtin_alloca((count + 2) * sizeof(char*)));
  const char** end = variables;
  *end++ = setting.c_str();
  for (size_t i = 0; i <= count; ++i) {
    if (i == count || !std::string_view(environ[i]).starts_with(kAsanOptions)) *end++ = environ[i];
  }
  os::system_call(SYS_execve, getauxval(AT_EXECFN), arguments, variables);
}

}  // namespace secheap::preload
