#include "preload/arrival.h"

#include <link.h>

#include <string_view>

#include "base/bits.h"
#include "os/linux/policy_files.h"
#include "os/pages.h"
#include "preload/libc_symbols.h"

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

// LD_PRELOAD comes before /etc/ld.so.preload, and a file keeps the name by which it was first loaded.
Arrival find_arrival() {
  const link_map* own = own_library();
  if (own == nullptr || !std::string_view(own->l_name).starts_with(os::kPreloadFolder))
    return Arrival::kAskedFor;
  for (const link_map* earlier = own->l_prev; earlier != nullptr; earlier = earlier->l_prev) {
    if (names_secheap(*earlier, DT_SONAME)) return Arrival::kSecondCopy;
  }
  for (const link_map* library = _r_debug.r_map; library != nullptr; library = library->l_next) {
    if (names_secheap(*library, DT_NEEDED)) return Arrival::kAskedFor;
  }
  return Arrival::kMachineWide;
}

// The loader passes over a symbol without a value. The table of names follows that of the symbols.
void withdraw_replacements() {
  const link_map& own = *own_library();
  const uintptr_t symbols = dynamic_address(own, DT_SYMTAB);
  const uintptr_t names = dynamic_address(own, DT_STRTAB);
  if (symbols == 0 || names <= symbols || !is_read_only_data(own, pointer_to(names))) return;
  char* pages = pointer_to(align_down(symbols, os::kPageSize));
  const size_t size = align_up(names, os::kPageSize) - address_of(pages);
  if (!os::protect(pages, size, os::Access::kReadWrite)) return;
  for (auto* symbol = pointer_to<Elf64_Sym>(symbols); address_of(symbol + 1) <= names; ++symbol) {
    const std::string_view name = pointer_to(names + symbol->st_name);
    if (!name.starts_with("secheap_") && !name.starts_with("__asan_")) symbol->st_value = 0;
  }
  os::protect(pages, size, os::Access::kRead);
}

}  // namespace secheap::preload
