#include "preload/deep_binding.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include <cstring>

#include "base/bits.h"

extern "C" void __libc_free(void*);

namespace secheap::preload {
namespace {

// Only those that take a block. What such a plugin allocates is glibc's, which they accept.
constexpr const char* kTakers[] = {"free", "realloc", "malloc_usable_size"};

uintptr_t dynamic_address(const link_map& library, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = library.l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_ptr;
  }
  return 0;
}

void retarget(Elf64_Sym& symbol, uintptr_t offset) {
  void* page = reinterpret_cast<void*>(address_of(&symbol.st_value) & ~uintptr_t{4095});
  if (mprotect(page, 1, PROT_READ | PROT_WRITE) != 0) return;
  symbol.st_value = offset;
  mprotect(page, 1, PROT_READ);
}

// Some linkers put the symbols in one segment with code, which must never be writable.
bool is_read_only_data(const link_map& library, uintptr_t end) {
  const auto* header = reinterpret_cast<const Elf64_Ehdr*>(library.l_addr);
  const auto* segments = reinterpret_cast<const Elf64_Phdr*>(library.l_addr + header->e_phoff);
  for (size_t i = 0; i < header->e_phnum; ++i) {
    if (segments[i].p_type == PT_LOAD)
      return segments[i].p_flags == PF_R && end - library.l_addr <= segments[i].p_memsz;
  }
  return false;
}

}  // namespace

void serve_deep_bound_plugins() {
  Dl_info place{};
  link_map* libc = nullptr;
  if (dladdr1(reinterpret_cast<void*>(__libc_free), &place, reinterpret_cast<void**>(&libc),
              RTLD_DL_LINKMAP) == 0)
    return;
  // The names follow the symbols.
  const uintptr_t symbols = dynamic_address(*libc, DT_SYMTAB);
  const uintptr_t names = dynamic_address(*libc, DT_STRTAB);
  if (symbols == 0 || symbols <= libc->l_addr || names <= symbols || !is_read_only_data(*libc, names)) return;

  for (auto* symbol = reinterpret_cast<Elf64_Sym*>(symbols); address_of(symbol + 1) <= names; ++symbol) {
    for (const char* taker : kTakers) {
      const char* name = reinterpret_cast<const char*>(names + symbol->st_name);
      if (name[0] == taker[0] && std::strcmp(name, taker) == 0) {
        retarget(*symbol, address_of(dlsym(RTLD_DEFAULT, taker)) - libc->l_addr);
      }
    }
  }
}

}  // namespace secheap::preload
