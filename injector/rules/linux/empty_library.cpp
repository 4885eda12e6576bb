#include "rules/linux/empty_library.h"

#include <elf.h>

#include <cstddef>

namespace secheap::rules {

std::string empty_library(uint16_t machine) {
  struct Image {
    Elf32_Ehdr header;
    Elf32_Phdr segments[3];
    Elf32_Dyn dynamic[6];
    Elf32_Word hash[4];  // One bucket and one chain, both empty.
    Elf32_Sym symbols[1];
    char names[4];
  };
  constexpr auto kSize = static_cast<Elf32_Word>(sizeof(Image));
  constexpr auto kDynamic = static_cast<Elf32_Word>(offsetof(Image, dynamic));
  constexpr auto kDynamicSize = static_cast<Elf32_Word>(sizeof(Image::dynamic));
  const Image image{
      .header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS32, ELFDATA2LSB, EV_CURRENT},
                 .e_type = ET_DYN,
                 .e_machine = machine,
                 .e_version = EV_CURRENT,
                 .e_phoff = offsetof(Image, segments),
                 .e_ehsize = sizeof(Elf32_Ehdr),
                 .e_phentsize = sizeof(Elf32_Phdr),
                 .e_phnum = 3},
      // Without the last, the loader would make the program's stack executable.
      .segments = {{PT_LOAD, 0, 0, 0, kSize, kSize, PF_R | PF_W, 4096},
                   {PT_DYNAMIC, kDynamic, kDynamic, kDynamic, kDynamicSize, kDynamicSize, PF_R | PF_W, 4},
                   {PT_GNU_STACK, 0, 0, 0, 0, 0, PF_R | PF_W, 16}},
      .dynamic = {{DT_HASH, {offsetof(Image, hash)}},
                  {DT_SYMTAB, {offsetof(Image, symbols)}},
                  {DT_SYMENT, {sizeof(Elf32_Sym)}},
                  {DT_STRTAB, {offsetof(Image, names)}},
                  {DT_STRSZ, {sizeof(Image::names)}},
                  {DT_NULL, {0}}},
      .hash = {1, 1, 0, 0},
  };
  return {reinterpret_cast<const char*>(&image), sizeof image};
}

}  // namespace secheap::rules
