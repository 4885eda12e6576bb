#include "preload/arrival.h"

#include <link.h>
#include <pthread.h>
#include <sys/auxv.h>

#include <algorithm>
#include <string_view>

#include "base/bits.h"
#include "os/identity.h"
#include "os/linux/policy_files.h"
#include "os/linux/proc.h"
#include "os/pages.h"
#include "preload/libc_symbols.h"
#include "preload/sanitizers.h"

namespace secheap::preload {
namespace {

constexpr std::string_view kOwnName = "libsecheap.so";
constexpr std::string_view kStarters[] = {"exec", "fexecve", "posix_spawn", "system", "popen", "syscall"};

// `tag` is DT_NEEDED or DT_SONAME.
bool names_secheap(const link_map& library, Elf64_Sxword tag) {
  const uintptr_t names = library.l_ld == nullptr ? 0 : dynamic_address(library, DT_STRTAB);
  const char* base = pointer_to(names);
  for (const Elf64_Dyn* entry = library.l_ld; names != 0 && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag && base + entry->d_un.d_val == kOwnName) return true;
  }
  return false;
}

// The loader passes over a symbol without a value. The table of names follows that of the symbols.
template <class Test>
void withdraw(Test is_withdrawn) {
  const link_map& own = *own_library();
  const uintptr_t symbols = dynamic_address(own, DT_SYMTAB);
  const uintptr_t names = dynamic_address(own, DT_STRTAB);
  if (symbols == 0 || names <= symbols || !is_read_only_data(own, pointer_to(names))) return;
  char* pages = pointer_to(align_down(symbols, os::kPageSize));
  const size_t size = align_up(names, os::kPageSize) - address_of(pages);
  if (!os::protect(pages, size, os::Access::kReadWrite)) return;
  for (auto* symbol = pointer_to<Elf64_Sym>(symbols); address_of(symbol + 1) <= names; ++symbol) {
    if (is_withdrawn(pointer_to(names + symbol->st_name))) symbol->st_value = 0;
  }
  os::protect(pages, size, os::Access::kRead);
}

}  // namespace

// LD_PRELOAD comes before /etc/ld.so.preload, and a file keeps the name by which it was first loaded.
Arrival find_arrival() {
  const link_map* own = own_library();
  if (own == nullptr || !std::string_view(own->l_name).starts_with(os::kPreloadFolder))
    return Arrival::kAskedFor;
  for (const link_map* earlier = own->l_prev; earlier != nullptr; earlier = earlier->l_prev) {
    if (names_secheap(*earlier, DT_SONAME)) return Arrival::kSecondCopy;
  }
  return is_linked() ? Arrival::kAskedFor : Arrival::kMachineWide;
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
  const bool is_known = can_serve() && !has_sanitizer() && pthread_getcpuclockid(pthread_self(), &clock) == 0;
  return is_known ? static_cast<uint32_t>(~(clock >> 3)) : os::process_id();
}

void withdraw_replacements(bool keeps_starters) {
  withdraw([keeps_starters](std::string_view name) {
    const auto begins_name = [name](std::string_view start) { return name.starts_with(start); };
    return !begins_name("secheap_") && !begins_name("__asan_") &&
           !(keeps_starters && std::ranges::any_of(kStarters, begins_name));
  });
}

void withdraw_operators() {
  withdraw([](std::string_view name) { return name.starts_with("_Zn") || name.starts_with("_Zd"); });
}

}  // namespace secheap::preload
