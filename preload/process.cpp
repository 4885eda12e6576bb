#include "preload/process.h"

#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <string_view>

#include "base/bits.h"
#include "base/text.h"
#include "os/identity.h"
#include "os/linux/policy_files.h"
#include "os/linux/proc.h"
#include "os/pages.h"
#include "preload/parts.h"
#include "preload/symbols.h"

extern "C" void* __libc_stack_end;

namespace secheap::preload {
namespace {

constexpr std::string_view kOwnName = "libsecheap.so";

// `tag` is DT_NEEDED or DT_SONAME.
bool names_secheap(const link_map& library, Elf64_Sxword tag) {
  const uintptr_t names = library.l_ld == nullptr ? 0 : dynamic_address(library, DT_STRTAB);
  const char* base = pointer_to(names);
  for (const Elf64_Dyn* entry = library.l_ld; names != 0 && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag && base + entry->d_un.d_val == kOwnName) return true;
  }
  return false;
}

}  // namespace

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

// LD_PRELOAD comes before /etc/ld.so.preload, and a file keeps the name by which it was first loaded.
LoadSource find_load_source() {
  const link_map* own = own_library();
  if (own == nullptr || !std::string_view(own->l_name).starts_with(os::kPreloadFolder))
    return LoadSource::kExplicit;
  for (const link_map* earlier = own->l_prev; earlier != nullptr; earlier = earlier->l_prev) {
    if (names_secheap(*earlier, DT_SONAME)) return LoadSource::kSecondCopy;
  }
  return is_linked() ? LoadSource::kExplicit : LoadSource::kMachineWide;
}

bool is_linked() {
  const link_map* library = own_library();
  while (library != nullptr && library->l_prev != nullptr) library = library->l_prev;
  while (library != nullptr && !names_secheap(*library, DT_NEEDED)) library = library->l_next;
  return library != nullptr;
}

// Where the loader was started as the program, it has no base, and the kernel knows only the loader.
SECHEAP_NOINLINE void write_own_path(TextWriter& out) {
  const bool is_loader = getauxval(AT_BASE) == 0 && find_glibc_release() != 0;
  const char* inside = pointer_to(is_loader ? _r_debug.r_ldbase : getauxval(AT_ENTRY));
  char buffer[os::Mappings::kBufferSize];
  os::Mappings mappings(buffer);
  os::Mapping mapping{};
  while (mapping.end <= inside) {
    if (!mappings.next(mapping)) return;
  }
  out << os::without_deletion_mark(mapping.name);
}

// The kernel names a thread's clock after its id, which libc knows without asking. A sanitizer that is still
// starting stands in front of that function.
uint32_t own_pid() {
  clockid_t clock = 0;
  const bool is_known =
      has_supported_glibc() && !has_sanitizer() && pthread_getcpuclockid(pthread_self(), &clock) == 0;
  return is_known ? static_cast<uint32_t>(~(clock >> 3)) : os::process_id();
}

}  // namespace secheap::preload
