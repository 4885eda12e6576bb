// Which build a module, a debug file or a PDB belongs to.
#pragma once

#include <cstring>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "common/platform.h"

namespace secheap {

// Zero if the bytes end too soon.
template <class Number>
Number number_at(std::string_view bytes, size_t at) {
  Number number = 0;
  if (at + sizeof number <= bytes.size()) std::memcpy(&number, bytes.data() + at, sizeof number);
  return number;
}

// The build id for a GUID and an age, as they follow "RSDS" in a module's CodeView record.
inline constexpr size_t kCodeViewIdSize = 20;
std::string code_view_id(std::string_view record);

// Each id, in lower case, with the path of the PDB that the file names for it, if any.
using BuildIds = std::map<std::string, std::string>;
BuildIds build_ids_in(const fs::path& path);

// What a symboliser needs added to a PE module's offsets. Zero for any other file.
uint64_t image_base_of(const fs::path& file);

struct Pdb {
  std::string build_id;
  std::string guid_and_age;  // The PDB's own age, which indexing its sources raises above the module's.
  std::string sections;      // The module's section headers. Empty if it was rearranged after linking.
  uint16_t machine = 0;
};

// Nothing unless the file is a whole PDB.
std::optional<Pdb> read_pdb(const fs::path& path);

// llvm-symbolizer and Wine's DbgHelp read a PDB only by way of a module that names it. This is such a module,
// of headers alone, in a temporary folder. Throws if it cannot be written.
class StubModule {
 public:
  StubModule(const fs::path& pdb_file, const Pdb& pdb);
  ~StubModule();
  StubModule(const StubModule&) = delete;
  StubModule& operator=(const StubModule&) = delete;

  [[nodiscard]] fs::path path() const { return folder_ / "module.dll"; }

 private:
  fs::path folder_;
};

}  // namespace secheap
