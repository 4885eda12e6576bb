#include "events/module_finder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <fstream>
#include <optional>

#include "base/bits.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "events/parser.h"

namespace secheap {
namespace {

struct PeHeader {
  uint64_t image_base = 0;
  std::string stamp_id;  // The build id of a module that names no PDB.
};

uint64_t read_number(std::istream& file, uint64_t at, std::streamsize size) {
  uint64_t number = 0;
  file.seekg(static_cast<std::streamoff>(at)).read(reinterpret_cast<char*>(&number), size);
  return number;
}

std::optional<PeHeader> read_pe_header(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (read_number(file, 0, 2) != 0x5A4D) return std::nullopt;
  const uint64_t header = read_number(file, 0x3C, 4);
  const bool is_64_bit = read_number(file, header + 24, 2) == 0x20B;
  return PeHeader{
      is_64_bit ? read_number(file, header + 48, 8) : read_number(file, header + 52, 4),
      fmt::format("{:08x}{:x}", read_number(file, header + 8, 4), read_number(file, header + 80, 4))};
}

std::string in_hex(std::string_view bytes) {
  std::string text;
  for (const char byte : bytes) text += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return text;
}

// What follows "RSDS": a GUID, whose first three fields are little-endian, and an age.
std::string code_view_id(std::string_view record) {
  if (record.size() < 20) return {};
  std::string guid(record.substr(0, 16));
  for (const auto& [from, to] : {std::pair{0, 4}, {4, 6}, {6, 8}})
    std::reverse(guid.begin() + from, guid.begin() + to);
  uint32_t age = 0;
  std::memcpy(&age, record.data() + 16, sizeof age);
  return fmt::format("{}{:x}", in_hex(guid), age);
}

// An id is a hash or a GUID, so a file that holds its record anywhere is that build, or that build's debug
// file.
std::set<std::string> build_ids_in(const std::filesystem::path& path) {
  constexpr size_t kOverlap = 128;
  constexpr size_t kLongestId = 32;  // As in a report.
  const std::optional<PeHeader> pe = read_pe_header(path);
  // An ELF note has the id's length, then its type and owner, and then the id.
  const std::string_view mark = pe ? "RSDS" : std::string_view("\3\0\0\0GNU\0", 8);
  std::set<std::string> ids;
  if (pe) ids.insert(pe->stamp_id);
  std::ifstream file(path, std::ios::binary);
  std::string window(kMiB + kOverlap, '\0');
  for (std::streamoff start = 0; file; start += kMiB) {
    file.seekg(start).read(window.data(), static_cast<std::streamsize>(window.size()));
    const std::string_view bytes(window.data(), static_cast<size_t>(file.gcount()));
    for (size_t at = bytes.find(mark, 4); at != std::string_view::npos; at = bytes.find(mark, at + 1)) {
      const std::string_view rest = bytes.substr(at + mark.size());
      ids.insert(
          pe ? code_view_id(rest)
             : in_hex(rest.substr(0, std::min<size_t>(static_cast<uint8_t>(bytes[at - 4]), kLongestId))));
    }
  }
  return ids;
}

}  // namespace

uint64_t image_base_of(const std::filesystem::path& file) {
  return read_pe_header(file).value_or(PeHeader{}).image_base;
}

ModuleFinder::ModuleFinder(const std::vector<std::filesystem::path>& folders) {
  namespace fs = std::filesystem;
  for (const fs::path& folder : folders) {
    std::error_code error;
    fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied, error);
    for (; entry != end(entry); entry.increment(error))
      by_name_.emplace(in_lower_case(to_text(entry->path().filename())), entry->path());
    if (error) throw std::runtime_error("cannot search '" + to_text(folder) + "': " + error.message());
  }
}

std::vector<std::filesystem::path> ModuleFinder::candidates_for(const Module& module) const {
  const std::string name = in_lower_case(file_name_in(module.path));
  const std::string id = in_lower_case(module.build_id);
  const bool has_id = id.size() > 2 && id.find_first_not_of("0123456789abcdef") == std::string::npos;
  std::vector<std::string> names{name, name + ".debug", name.substr(0, name.rfind('.')) + ".debug"};
  // A store's folder has the id's first two digits.
  if (has_id) names.insert(names.begin(), {id.substr(2) + ".debug", id.substr(2)});
  std::vector<std::filesystem::path> files;
  for (const std::string& wanted : names) {
    for (auto [found, end] = by_name_.equal_range(wanted); found != end; ++found)
      files.push_back(found->second);
  }
  // A report is a stranger's text, and merely looking at a share would sign in to its server.
  if (module.path.find_first_not_of("/\\") <= (module.path.starts_with('/') ? 1U : 0U))
    files.push_back(to_path(module.path));
  if (has_id)
    files.emplace_back(fmt::format("/usr/lib/debug/.build-id/{}/{}.debug", id.substr(0, 2), id.substr(2)));
  return files;
}

bool ModuleFinder::is_build(const std::filesystem::path& file, const std::string& id) {
  if (id.empty()) return true;
  const auto [known, is_new] = ids_.try_emplace(file);
  if (is_new) known->second = build_ids_in(file);
  return known->second.contains(in_lower_case(id));
}

std::vector<std::filesystem::path> ModuleFinder::find(const Module& module) {
  std::vector<std::filesystem::path> found;
  std::vector<std::filesystem::path> others;
  for (const std::filesystem::path& candidate : candidates_for(module)) {
    std::error_code unseen;
    if (!is_regular_file(candidate, unseen)) continue;
    const std::filesystem::path file = canonical(candidate, unseen);
    if (!unseen && std::ranges::count(found, file) == 0)
      (is_build(file, module.build_id) ? found : others).push_back(file);
  }
  for (const std::filesystem::path& file : others) {
    if (found.empty() && warned_.insert(file).second)
      complain("warning: '" + to_text(file) + "' is another build than " + module.build_id +
               ", so it is not used");
  }
  return found;
}

}  // namespace secheap
