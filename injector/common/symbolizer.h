// From module+offset to function, file and line, through llvm-symbolizer or addr2line.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace secheap {

struct Module {
  std::string path;  // On the machine that made the report.
  std::string build_id;

  auto operator<=>(const Module&) const = default;
};

// For each offset that is known, "FUNCTION at FILE:LINE", and then the same for each function that inlined
// it.
using Places = std::map<uint64_t, std::vector<std::string>>;

// Looks for the module by its name in `folders`, and then at its path. A file of another build is never used:
// its lines would be wrong. Throws if neither symboliser is installed.
Places symbolize(const Module& module, const std::set<uint64_t>& offsets,
                 const std::vector<std::filesystem::path>& folders);

}  // namespace secheap
