// Living beside tools that inspect memory. A sanitizer brings a heap of its own, and checks more than SecHeap
// does, so such a program is left alone.
#include <elf.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

#include <span>

#include "base/bits.h"
#include "base/text.h"
#include "os/linux/syscall.h"
#include "os/pages.h"
#include "preload/next.h"
#include "preload/parts.h"
#include "preload/process.h"
#include "preload/symbols.h"

extern "C" {
[[gnu::weak, gnu::visibility("default")]] void __asan_init();
[[gnu::weak, gnu::visibility("default")]] void __lsan_init();
[[gnu::weak, gnu::visibility("default")]] void __msan_init();
[[gnu::weak, gnu::visibility("default")]] void __tsan_init();
[[gnu::visibility("hidden")]] extern char __ehdr_start[];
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

// AddressSanitizer refuses to start behind a preloaded library, unless an option of its own allows that. If
// the program overrides the library's way of setting it, the program is started anew with the option in its
// environment.
void let_sanitizer_start(char** arguments) {
  const std::string_view given = variable(kAsanOptions);
  // A runtime that is part of the program has its own malloc, and does not check the order.
  if (__asan_init == nullptr || is_interposed("__asan_default_options") || !is_interposed("malloc") ||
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

// Conservative collectors and leak checkers read all of each library's writable segments. This library has
// guard pages among its zeroed data, and no pointer there that they need. So that data is taken out of the
// segments that dl_iterate_phdr describes, and stays mapped.
void hide_data_from_scanners() {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(__ehdr_start);
  const std::span segments(reinterpret_cast<Elf64_Phdr*>(__ehdr_start + header->e_phoff), header->e_phnum);
  const size_t size = align_up(header->e_phoff + segments.size_bytes(), os::kPageSize);
  if (!os::protect(__ehdr_start, size, os::Access::kReadWrite)) return;
  int access = PROT_READ;
  for (Elf64_Phdr& segment : segments) {
    if (segment.p_type != PT_LOAD) continue;
    if ((segment.p_flags & PF_W) != 0) segment.p_memsz = segment.p_filesz;
    // Some linkers put the headers in one segment with code.
    if (segment.p_offset == 0 && (segment.p_flags & PF_X) != 0) access |= PROT_EXEC;
  }
  os::system_call(SYS_mprotect, __ehdr_start, size, access);
}

}  // namespace secheap::preload
