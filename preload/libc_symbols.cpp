#include "preload/libc_symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <cstring>
#include <initializer_list>

#include "base/bits.h"
#include "os/pages.h"

extern "C" {
[[gnu::visibility("hidden")]] extern char __ehdr_start[], __etext[];
}

namespace secheap::preload {
namespace {

const link_map* library_of(const void* address) {
  dl_find_object found{};
  return _dl_find_object(pointer_to(address_of(address)), &found) == 0 ? found.dlfo_link_map : nullptr;
}

// No other library has a reason to define this function.
const link_map* libc() { return library_of(dlsym(RTLD_NEXT, "gnu_get_libc_version")); }

// The table has four numbers, a filter, the buckets, and each symbol's hash, in which the lowest bit ends a
// chain.
bool has_hash(const uint32_t* table, uint32_t hash) {
  const uint32_t* buckets = table + 4 + size_t{2} * table[2];
  const uint32_t first = table[0] == 0 ? 0 : buckets[hash % table[0]];
  if (first == 0) return false;
  const uint32_t* link = buckets + table[0] + (first - table[1]);
  while ((*link | 1) != (hash | 1) && (*link & 1) == 0) ++link;
  return (*link | 1) == (hash | 1);
}

// Visits each version of the name. The table of names follows that of the symbols.
template <class Visit>
void for_each_symbol(const link_map* library, const char* name, Visit visit) {
  if (library == nullptr) return;
  auto* symbol = pointer_to<Elf64_Sym>(dynamic_address(*library, DT_SYMTAB));
  const uintptr_t names = dynamic_address(*library, DT_STRTAB);
  if (symbol == nullptr) return;
  for (; address_of(symbol + 1) <= names; ++symbol) {
    const char* candidate = pointer_to(names + symbol->st_name);
    if (candidate[0] == name[0] && std::strcmp(candidate, name) == 0) visit(*symbol);
  }
}

}  // namespace

const link_map* own_library() {
  const link_map* library = _r_debug.r_map;
  while (library != nullptr && library->l_ld != _DYNAMIC) library = library->l_next;
  return library;
}

uintptr_t dynamic_address(const link_map& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    // The loader cannot relocate a read-only dynamic section.
    if (entry->d_tag == tag)
      return entry->d_un.d_ptr + (entry->d_un.d_ptr < library.l_addr ? library.l_addr : 0);
  }
  return 0;
}

bool is_read_only_data(const link_map& library, const void* address) {
  const auto* header = pointer_to<const Elf64_Ehdr>(library.l_addr);
  const auto* segments = pointer_to<const Elf64_Phdr>(library.l_addr + header->e_phoff);
  for (size_t i = 0; i < header->e_phnum; ++i) {
    if (segments[i].p_type != PT_LOAD) continue;
    return segments[i].p_flags == PF_R && address_of(address) - library.l_addr < segments[i].p_memsz;
  }
  return false;
}

bool may_be_defined_later(std::string_view name) {
  uint32_t hash = 5381;
  for (const char character : name) hash = hash * 33 + static_cast<uint8_t>(character);
  const link_map* library = own_library();
  if (library == nullptr) return true;
  while ((library = library->l_next) != nullptr) {
    const uintptr_t table = library->l_ld == nullptr ? 0 : dynamic_address(*library, DT_GNU_HASH);
    if (table == 0 || has_hash(pointer_to<const uint32_t>(table), hash)) return true;
  }
  return false;
}

void* find_in_libc(const char* name) {
  const link_map* library = libc();
  if (void* next = dlsym(RTLD_NEXT, name); library_of(next) == library) return next;
  void* found = nullptr;
  for_each_symbol(library, name,
                  [&](const Elf64_Sym& symbol) { found = pointer_to(library->l_addr + symbol.st_value); });
  return found;
}

bool is_in_libc(const void* address) { return library_of(address) == libc(); }

void serve_deep_bound_plugins() {
  const link_map* library = libc();
  for (const char* name : {"free", "realloc", "malloc_usable_size"}) {
    for_each_symbol(library, name, [&](Elf64_Sym& symbol) {
      char* page = pointer_to(align_down(address_of(&symbol.st_value), os::kPageSize));
      if (!is_read_only_data(*library, &symbol.st_value) ||
          !os::protect(page, os::kPageSize, os::Access::kReadWrite))
        return;
      symbol.st_value = address_of(dlsym(RTLD_DEFAULT, name)) - library->l_addr;
      os::protect(page, os::kPageSize, os::Access::kRead);
    });
  }
}

bool is_ours(const char* symbol) {
  const char* found = static_cast<const char*>(dlsym(RTLD_DEFAULT, symbol));
  if (found >= __ehdr_start && found < __etext) return true;
  // A program that is not position-independent and takes the function's address has a stub of that name.
  Dl_info place{};
  void* entry = nullptr;
  return dladdr1(found, &place, &entry, RTLD_DL_SYMENT) != 0 &&
         (entry == nullptr || static_cast<const Elf64_Sym*>(entry)->st_shndx == SHN_UNDEF);
}

}  // namespace secheap::preload
