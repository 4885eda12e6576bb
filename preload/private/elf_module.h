// The functions that a loaded module exports, from its own tables. It allocates nothing, unlike dlsym.
#pragma once

#include <link.h>

#include <span>

#include "api/families/replacement.h"

namespace secheap::preload {

class ElfModule final : public families::Exporter {
 public:
  explicit ElfModule(const dl_phdr_info& module);

  [[nodiscard]] void* find(const char* name) const override;
  void for_each_function(Visit visit, void* context) const override;
  [[nodiscard]] bool is_program() const override { return is_program_; }
  bool apply(std::span<const families::Patch> patches, TextWriter& cause) const override;

 private:
  [[nodiscard]] void* function_of(const Elf64_Sym& symbol) const;
  // Calls visit(symbol) for each function that may have that name, or for all if it is null.
  template <class VisitSymbol>
  void walk(const char* name, VisitSymbol visit) const;

  uintptr_t base_;
  uintptr_t lowest_ = UINTPTR_MAX;
  bool is_program_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint32_t* hashes_ = nullptr;  // The GNU table.
  uint32_t symbol_count_ = 0;         // From the older table, which a few modules have instead.
};

// In the order of loading, in which the loader also searches those that the program starts with.
template <class Visit>
void for_each_module(Visit visit) {
  dl_iterate_phdr(
      [](dl_phdr_info* about, size_t /*size*/, void* context) {
        (*static_cast<Visit*>(context))(ElfModule(*about));
        return 0;
      },
      &visit);
}

}  // namespace secheap::preload
