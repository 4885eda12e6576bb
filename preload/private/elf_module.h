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
  [[nodiscard]] std::span<const uint32_t> buckets() const;
  // Calls visit(symbol) for those of one bucket.
  template <class VisitSymbol>
  void walk(uint32_t first, VisitSymbol visit) const;

  uintptr_t base_;
  uintptr_t lowest_ = UINTPTR_MAX;
  bool is_program_;
  const Elf64_Sym* symbols_ = nullptr;
  const char* names_ = nullptr;
  const uint32_t* hashes_ = nullptr;  // The GNU table. A module without one seems to export nothing.
};

}  // namespace secheap::preload
