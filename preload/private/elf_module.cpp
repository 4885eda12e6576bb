#include "preload/private/elf_module.h"

#include <cstring>

#include "base/bits.h"
#include "preload/private/patcher.h"

namespace secheap::preload {

ElfModule::ElfModule(const dl_phdr_info& module)
    : base_(module.dlpi_addr), is_program_(module.dlpi_name[0] == '\0') {
  const Elf64_Dyn* entry = nullptr;
  for (const Elf64_Phdr& segment : std::span(module.dlpi_phdr, module.dlpi_phnum)) {
    if (segment.p_type == PT_LOAD) lowest_ = smaller(lowest_, base_ + segment.p_vaddr);
    if (segment.p_type == PT_DYNAMIC) entry = pointer_to<const Elf64_Dyn>(base_ + segment.p_vaddr);
  }
  for (; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    // The loader has added the base, unless the table is read-only.
    const uintptr_t address = entry->d_un.d_ptr + (entry->d_un.d_ptr < base_ ? base_ : 0);
    if (entry->d_tag == DT_SYMTAB) symbols_ = pointer_to<const Elf64_Sym>(address);
    if (entry->d_tag == DT_STRTAB) names_ = pointer_to(address);
    if (entry->d_tag == DT_GNU_HASH) hashes_ = pointer_to<const uint32_t>(address);
    if (entry->d_tag == DT_HASH) symbol_count_ = pointer_to<const uint32_t>(address)[1];
  }
}

// The table holds the number of buckets, the first symbol in them, the length of a filter and its shift. Then
// come the filter, the buckets, and a hash for each symbol, whose low bit ends a bucket.
template <class VisitSymbol>
void ElfModule::walk(const char* name, VisitSymbol visit) const {
  if (symbols_ == nullptr || names_ == nullptr) return;
  const auto offer = [&](uint32_t index) {
    if (function_of(symbols_[index]) != nullptr) visit(symbols_[index]);
  };
  if (hashes_ == nullptr) {
    for (uint32_t index = 0; index < symbol_count_; ++index) offer(index);
    return;
  }
  std::span buckets(hashes_ + 4 + size_t{2} * hashes_[2], hashes_[0]);
  const uint32_t* chains = buckets.data() + buckets.size();
  if (name != nullptr && !buckets.empty()) {
    uint32_t hash = 5381;
    for (const char letter : std::string_view(name)) hash = hash * 33 + static_cast<unsigned char>(letter);
    buckets = buckets.subspan(hash % buckets.size(), 1);
  }
  for (uint32_t index : buckets) {
    for (; index != 0; index = (chains[index - hashes_[1]] & 1) != 0 ? 0 : index + 1) offer(index);
  }
}

void* ElfModule::function_of(const Elf64_Sym& symbol) const {
  const bool is_own =
      symbol.st_shndx != SHN_UNDEF && symbol.st_value != 0 && ELF64_ST_TYPE(symbol.st_info) == STT_FUNC;
  return is_own ? pointer_to(base_ + symbol.st_value) : nullptr;
}

void* ElfModule::find(const char* name) const {
  void* found = nullptr;
  walk(name, [&](const Elf64_Sym& symbol) {
    if (std::strcmp(names_ + symbol.st_name, name) == 0) found = function_of(symbol);
  });
  return found;
}

void ElfModule::for_each_function(Visit visit, void* context) const {
  walk(nullptr, [&](const Elf64_Sym& symbol) { visit(context, names_ + symbol.st_name); });
}

bool ElfModule::apply(std::span<const families::Patch> patches, TextWriter& cause) const {
  size_t sizes[families::kMostPatches] = {};
  walk(nullptr, [&](const Elf64_Sym& symbol) {
    for (size_t at = 0; at < patches.size(); ++at) {
      if (*patches[at].original == function_of(symbol)) sizes[at] = larger(sizes[at], symbol.st_size);
    }
  });
  return patch_functions(patches, sizes, lowest_, cause);
}

}  // namespace secheap::preload
