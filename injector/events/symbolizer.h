// From module+offset to function, file and line, through llvm-symbolizer or addr2line.
#pragma once

#include "events/module_finder.h"

namespace secheap {

struct ModuleSymbols {
  // For each offset, "FUNCTION at FILE:LINE", and then the same for each function that inlined it.
  std::map<uint64_t, std::vector<std::string>> places;
  bool has_file = false;
  bool has_names = false;
  bool has_lines = false;
};

// Fills in the offsets that each module comes with. Throws if neither symboliser is installed.
void symbolize(std::map<Module, ModuleSymbols>& modules, ModuleFinder& finder);

}  // namespace secheap
