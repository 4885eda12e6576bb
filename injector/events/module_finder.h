// Finds the files of the build that a report names. A file of another build is never used: its lines would be
// wrong.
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

// What a symboliser needs added to a PE module's offsets. Zero for any other file.
uint64_t image_base_of(const std::filesystem::path& file);

class ModuleFinder {
 public:
  // Lists the folders and all below them. Throws if one cannot be read.
  explicit ModuleFinder(const std::vector<std::filesystem::path>& folders);

  // In the order in which to try them: in the folders, by name or in a .build-id store; then at the module's
  // own path, and in the system's store.
  std::vector<std::filesystem::path> find(const Module& module);

 private:
  [[nodiscard]] std::vector<std::filesystem::path> candidates_for(const Module& module) const;
  bool is_build(const std::filesystem::path& file, const std::string& id);

  std::multimap<std::string, std::filesystem::path> by_name_;  // In lower case.
  std::map<std::filesystem::path, std::set<std::string>> ids_;
  std::set<std::filesystem::path> warned_;
};

}  // namespace secheap
