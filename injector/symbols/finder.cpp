#include "symbols/finder.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/terminal.h"
#include "common/text_file.h"
#include "events/event.h"

namespace secheap {
namespace {

// A report is a stranger's text, and merely looking at a share would sign in to its server.
bool is_local_path(std::string_view path) {
  return path.find_first_not_of("/\\") <= (path.starts_with('/') ? 1U : 0U);
}

// Empty unless the id is fit to be part of a path or a URL.
std::string checked_id(const Module& module) {
  const std::string id = in_lower_case(module.build_id);
  return id.size() > 2 && id.size() <= 64 && id.find_first_not_of("0123456789abcdef") == std::string::npos
             ? id
             : "";
}

std::string with_extension(const std::string& name, const char* extension) {
  return name.substr(0, name.rfind('.')) + extension;
}

bool is_pdb_name(std::string_view name) { return in_lower_case(name).ends_with(".pdb"); }

bool is_windows_module(const Module& module) {
  const std::string path = in_lower_case(module.path);
  return path.find('\\') != std::string::npos || path.ends_with(".exe") || path.ends_with(".dll");
}

}  // namespace

SymbolFinder::SymbolFinder(const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) {
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error)) {
      const fs::path& path = entry->path();
      const std::string name = in_lower_case(to_text(path.filename()));
      listed_.emplace(name, path);
      if (std::error_code unseen; !is_pdb_name(name) || !entry->is_regular_file(unseen)) continue;
      // A store has the id in the path, NAME/ID/NAME, and may have too many files to open.
      const bool is_stored = path.parent_path().parent_path().filename() == path.filename();
      listed_.emplace(is_stored ? in_lower_case(to_text(path.parent_path().filename()))
                                : read_pdb(path).value_or(Pdb{}).build_id,
                      path);
    }
    if (error) throw std::runtime_error("cannot search '" + to_text(folder) + "': " + error.message());
  }
}

void SymbolFinder::add_listed(const std::string& key, std::vector<fs::path>& files) const {
  for (auto [found, end] = listed_.equal_range(in_lower_case(key)); found != end; ++found)
    files.push_back(found->second);
}

void SymbolFinder::take_if_build(const fs::path& candidate, const std::string& id, Findings& findings,
                                 std::vector<SymbolFile>& found) {
  std::error_code unseen;
  if (!is_regular_file(candidate, unseen)) return;
  const fs::path file = canonical(candidate, unseen);
  if (unseen || std::ranges::count(found, file, &SymbolFile::path) != 0) return;
  const auto [known, is_new] = ids_.try_emplace(file);
  if (is_new) known->second = build_ids_in(file);
  if (!id.empty() && !known->second.contains(id)) {
    findings.other_build = file;
    return;
  }
  findings.has_file = true;
  findings.has_pdb |= is_pdb_name(to_text(file));
  found.push_back({file});
  take_pdbs(file, id, findings, found);
}

// `image` is the last that was found.
void SymbolFinder::take_pdbs(const fs::path& image, const std::string& id, Findings& findings,
                             std::vector<SymbolFile>& found) {
  for (const auto& [pdb_id, pdb_path] : ids_.at(image)) {
    if (id.empty() ? !is_pdb_name(pdb_path) : pdb_id != id || pdb_path.empty()) continue;
    found.back().names_pdb = true;
    findings.pdb_name = file_name_in(pdb_path);
    std::vector<fs::path> files{image.parent_path() / to_path(findings.pdb_name)};
    add_listed(findings.pdb_name, files);
    if (is_local_path(pdb_path)) files.push_back(to_path(pdb_path));
    for (const fs::path& file : files) take_if_build(file, pdb_id, findings, found);
    return;
  }
}

std::vector<SymbolFile> SymbolFinder::find_nearby(const Module& module) {
  const std::string name(file_name_in(module.path));
  const std::string id = checked_id(module);
  std::vector<fs::path> files;
  // The folder in a .build-id store has the id's first two digits.
  if (!id.empty()) {
    for (const std::string& key : {id, id.substr(2) + ".debug", id.substr(2), with_extension(name, ".pdb")})
      add_listed(key, files);
  }
  for (const std::string& key : {name, name + ".debug", with_extension(name, ".debug")})
    add_listed(key, files);
  if (is_local_path(module.path)) files.push_back(to_path(module.path));
  if (!id.empty()) {
    if (is_local_path(module.path)) files.push_back(to_path(module.path).replace_extension(".pdb"));
    files.emplace_back(fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2)));
  }
  std::vector<SymbolFile> found;
  for (const fs::path& file : files)
    take_if_build(file, in_lower_case(module.build_id), findings_[module], found);
  return found;
}

std::vector<SymbolFile> SymbolFinder::find_elsewhere(const Module& module) {
  const std::string id = checked_id(module);
  if (id.empty()) return {};
  Findings& findings = findings_[module];
  const std::string urls = environment_variable("DEBUGINFOD_URLS").value_or("");
  std::optional<fs::path> file;
  if (is_windows_module(module)) {
    // An event has only the module's name, after which nearly every PDB is named.
    const std::string name(file_name_in(module.path));
    std::vector<std::string> served{with_extension(name, ".pdb"), name + ".pdb"};
    if (!findings.pdb_name.empty()) served = {findings.pdb_name};
    // An id too short for a GUID is a time stamp and a size, under which a store keeps the module itself.
    if (id.size() <= 32) served.assign(findings.has_file ? 0 : 1, name);
    std::vector<std::string> names = served;
    if (findings.pdb_name.empty())
      names.insert(names.end(), {name + ".debug", with_extension(name, ".debug"), name});
    file = symbol_path_.find(names, served, id);
  } else if (urls.find_first_not_of(' ') != std::string::npos && !has_debuginfod_failed_) {
    try {
      file = ask_debuginfod(id);
      findings.is_unknown_to_debuginfod = !file;
    } catch (const std::runtime_error& error) {
      has_debuginfod_failed_ = true;
      complain(fmt::format("warning: no symbols from debuginfod at '{}': {}", urls, error.what()));
    }
  }
  std::vector<SymbolFile> found;
  if (file) take_if_build(*file, id, findings, found);
  return found;
}

std::string SymbolFinder::explain(const Module& module) const {
  const Findings& findings = findings_.at(module);
  const bool lacks_pdb = !findings.pdb_name.empty() && !findings.has_pdb;
  if (findings.is_unknown_to_debuginfod)
    return "no debug file of that build was found, and debuginfod sent none";
  if (findings.has_file && !lacks_pdb) return {};
  return fmt::format("no {} of that build was found{}", lacks_pdb ? "'" + findings.pdb_name + "'" : "file",
                     findings.other_build.empty()
                         ? ""
                         : "; '" + to_text(findings.other_build) + "' is another build, or damaged");
}

}  // namespace secheap
