#include "preload/libc_symbols.h"

#include <dlfcn.h>
#include <link.h>

#include <charconv>
#include <cstring>
#include <initializer_list>

#include "base/bits.h"
#include "os/pages.h"

extern "C" {
[[gnu::visibility("hidden")]] extern char __ehdr_start[], __etext[];
[[gnu::weak]] const char* gnu_get_libc_version();
[[gnu::weak]] extern r_debug* _dl_debug_addr;  // musl's way to what glibc calls _r_debug.
}

namespace secheap::preload {
namespace {

const link_map* library_of(const void* address) {
  dl_find_object found{};
  return _dl_find_object(pointer_to(address_of(address)), &found) == 0 ? found.dlfo_link_map : nullptr;
}

// No other library has a reason to define this function.
const link_map* libc() { return library_of(dlsym(RTLD_NEXT, "gnu_get_libc_version")); }

// Visits each version of the name that the library defines, and says whether it is the default.
template <class Visit>
void for_each_symbol(const link_map* library, const char* name, Visit visit) {
  if (library == nullptr || library->l_ld == nullptr) return;
  auto* symbols = pointer_to<Elf64_Sym>(dynamic_address(*library, DT_SYMTAB));
  const auto try_symbol = [&](uint32_t index) {
    Elf64_Sym& symbol = symbols[index];
    if (symbol.st_shndx == SHN_UNDEF || symbol.st_value == 0 ||
        std::string_view(pointer_to(dynamic_address(*library, DT_STRTAB) + symbol.st_name)) != name)
      return;
    const auto* versions = pointer_to<const Elf64_Half>(dynamic_address(*library, DT_VERSYM));
    visit(symbol, versions == nullptr || (versions[index] & 0x8000) == 0);
  };
  const auto* table = pointer_to<const uint32_t>(dynamic_address(*library, DT_GNU_HASH));
  if (table == nullptr) {
    // The older table's second word counts the symbols.
    table = pointer_to<const uint32_t>(dynamic_address(*library, DT_HASH));
    for (uint32_t index = 0; table != nullptr && index < table[1]; ++index) try_symbol(index);
    return;
  }
  // The table has four numbers, a filter, the buckets, and each symbol's hash, whose lowest bit ends a chain.
  uint32_t hash = 5381;
  for (const char character : std::string_view(name)) hash = hash * 33 + static_cast<uint8_t>(character);
  const uint32_t* buckets = table + 4 + size_t{2} * table[2];
  for (uint32_t index = table[0] == 0 ? 0 : buckets[hash % table[0]]; index != 0;) {
    const uint32_t link = buckets[table[0] + index - table[1]];
    if ((link | 1) == (hash | 1)) try_symbol(index);
    index = (link & 1) != 0 ? 0 : index + 1;
  }
}

void* find_in(const link_map* library, const char* name, bool wants_old) {
  const Elf64_Sym* best = nullptr;
  for_each_symbol(library, name, [&](const Elf64_Sym& symbol, bool is_default) {
    if (best == nullptr || is_default != wants_old) best = &symbol;
  });
  if (best == nullptr) return nullptr;
  void* address = pointer_to(library->l_addr + best->st_value);
  return ELF64_ST_TYPE(best->st_info) == STT_GNU_IFUNC ? reinterpret_cast<void* (*)()>(address)() : address;
}

}  // namespace

unsigned find_glibc_release() {
  unsigned release = 0;
  if (gnu_get_libc_version == nullptr) return release;
  const char* digits = gnu_get_libc_version() + 2;
  std::from_chars(digits, digits + 2, release);
  return release;
}

bool can_serve() { return find_glibc_release() >= 35; }

const link_map* own_library() {
  const link_map* library = (&_dl_debug_addr != nullptr ? _dl_debug_addr : &_r_debug)->r_map;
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

void* find_in_later_library(const char* name, bool wants_old) {
  for (const link_map* library = own_library(); library != nullptr; library = library->l_next) {
    if (void* found = find_in(library->l_next, name, wants_old)) return found;
  }
  return nullptr;
}

void* find_next(const char* name) {
  return can_serve() ? dlsym(RTLD_NEXT, name) : find_in_later_library(name);
}

void* find_in_libc(const char* name) { return find_in(libc(), name, false); }

bool is_in_libc(const void* address) { return library_of(address) == libc(); }

void serve_deep_bound_plugins() {
  const link_map* library = libc();
  for (const char* name : {"free", "realloc", "malloc_usable_size"}) {
    for_each_symbol(library, name, [&](Elf64_Sym& symbol, bool /*is_default*/) {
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
