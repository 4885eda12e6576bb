// Where the files of a build are kept. A file of another build is never used: its lines would be wrong.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "symbols/files.h"
#include "symbols/symbols.h"

namespace secheap {

// A server is given up when it is silent for the first time, or takes the second over one file.
inline constexpr int kSilentSeconds = 10;
inline constexpr int kDownloadSeconds = 600;

// The folders, symbol stores and symbol servers in _NT_SYMBOL_PATH. Windows' own DbgHelp could search only
// the folders, because it comes without symsrv.dll.
class SymbolPath {
 public:
  SymbolPath();

  // The first file of that build with one of these names. A server is asked only for `served_names`.
  std::optional<fs::path> find(const std::vector<std::string>& names,
                               const std::vector<std::string>& served_names, const std::string& id);

 private:
  struct Place {
    std::string location;  // A folder or a URL. Empty for a server that has failed.
    fs::path cache;        // The store that keeps a copy of what is found there, if any.
  };

  void add(std::string_view entry, fs::path& cache);
  static std::optional<fs::path> fetch(Place& server, const std::string& name, const std::string& id);

  std::vector<Place> places_;
};

// Provided by linux/ and windows/. False if the server has no such file, which a cloud's bucket says with the
// status 403. Throws the cause of any other failure.
bool download(const std::string& url, const fs::path& file);
// The debug file, in debuginfod's cache. Nothing if no server sends it. Throws like download().
std::optional<fs::path> ask_debuginfod(const std::string& id);

struct SymbolFile {
  fs::path path;
  bool names_pdb = false;

  auto operator<=>(const SymbolFile&) const = default;
};

// Each search gives its files in the order in which to try them.
class SymbolFinder {
 public:
  // Lists the folders and all below them. Throws if one cannot be read.
  explicit SymbolFinder(const std::vector<fs::path>& folders);

  // In the folders, at the module's own path and in the system's .build-id store, and the PDBs that these
  // name.
  std::vector<SymbolFile> find_nearby(const Module& module);
  // Through _NT_SYMBOL_PATH or debuginfod.
  std::vector<SymbolFile> find_elsewhere(const Module& module);

  // What the searches came upon that explains why they found nothing to read. May be empty.
  [[nodiscard]] std::string explain(const Module& module) const;

 private:
  struct Findings {
    bool has_file = false;
    std::string pdb_name;  // The file name that the module gives.
    bool has_pdb = false;
    fs::path other_build;
    bool is_unknown_to_debuginfod = false;
  };

  void add_listed(const std::string& key, std::vector<fs::path>& files) const;
  void take_if_build(const fs::path& candidate, const std::string& id, Findings& findings,
                     std::vector<SymbolFile>& found);
  void take_pdbs(const fs::path& image, const std::string& id, Findings& findings,
                 std::vector<SymbolFile>& found);

  std::multimap<std::string, fs::path> listed_;  // By name in lower case, and a PDB also by its build id.
  std::map<fs::path, BuildIds> ids_;
  std::map<Module, Findings> findings_;
  SymbolPath symbol_path_;
  bool has_debuginfod_failed_ = false;
};

}  // namespace secheap
