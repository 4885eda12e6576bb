#include "common/symbolizer.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <fstream>

#include "base/bits.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "common/tool.h"

namespace secheap {
namespace {

namespace fs = std::filesystem;

// Windows limits the length of a command line.
constexpr size_t kAddressesPerRun = 1000;

struct PeHeader {
  uint64_t image_base = 0;
  std::string stamp_id;  // The build id of a module that names no PDB.
};

uint64_t read_number(std::istream& file, uint64_t at, std::streamsize size) {
  uint64_t number = 0;
  file.seekg(static_cast<std::streamoff>(at)).read(reinterpret_cast<char*>(&number), size);
  return number;
}

std::optional<PeHeader> read_pe_header(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (read_number(file, 0, 2) != 0x5A4D) return std::nullopt;
  const uint64_t header = read_number(file, 0x3C, 4);
  const bool is_64_bit = read_number(file, header + 24, 2) == 0x20B;
  return PeHeader{
      is_64_bit ? read_number(file, header + 48, 8) : read_number(file, header + 52, 4),
      fmt::format("{:08x}{:x}", read_number(file, header + 8, 4), read_number(file, header + 80, 4))};
}

bool holds_bytes(const fs::path& path, const std::string& bytes) {
  std::ifstream file(path, std::ios::binary);
  std::string window(kMiB + bytes.size(), '\0');
  for (std::streamoff at = 0; file; at += kMiB) {
    file.seekg(at).read(window.data(), static_cast<std::streamsize>(window.size()));
    if (std::string_view(window.data(), file.gcount()).find(bytes) != std::string::npos) return true;
  }
  return false;
}

// An id is a hash or a GUID, so a file that holds its bytes anywhere is that build, or that build's debug
// file.
bool is_build(const fs::path& file, std::string_view id) {
  const std::optional<PeHeader> pe = read_pe_header(file);
  if (id.empty() || (pe && pe->stamp_id == id)) return true;
  std::string bytes;
  for (size_t i = 0; i + 1 < id.size(); i += 2) {
    uint8_t byte = 0;
    std::from_chars(id.data() + i, id.data() + i + 2, byte, 16);
    bytes += static_cast<char>(byte);
  }
  if (pe) {
    if (bytes.size() < 16) return false;
    bytes.resize(16);  // The GUID, whose first three fields are little-endian.
    for (const auto& [from, to] : {std::pair{0, 4}, {4, 6}, {6, 8}})
      std::reverse(bytes.begin() + from, bytes.begin() + to);
  }
  return holds_bytes(file, bytes);
}

std::optional<fs::path> find_file(const Module& module, const std::vector<fs::path>& folders) {
  const fs::path name = to_path(module.path.substr(module.path.find_last_of("/\\") + 1));
  std::vector<fs::path> candidates;
  candidates.reserve(folders.size() + 1);
  for (const fs::path& folder : folders) candidates.push_back(folder / name);
  // A report is a stranger's text, and merely looking at a share would sign in to its server.
  if (module.path.find_first_not_of("/\\") <= (module.path.starts_with('/') ? 1U : 0U)) {
    candidates.push_back(to_path(module.path));
  }
  for (const fs::path& file : candidates) {
    if (std::error_code unseen; !is_regular_file(file, unseen)) continue;
    if (is_build(file, module.build_id)) return absolute(file);
    complain("warning: '" + to_text(file) + "' is another build than " + module.build_id +
             ", so it is not used");
  }
  return std::nullopt;
}

std::string run_symbolizer(const fs::path& file, const std::vector<std::string>& addresses) {
  // Both take these options, and print the same. Only the first reads PDB files.
  for (const char* tool : {"llvm-symbolizer", "addr2line"}) {
    std::vector<std::string> words{tool, "-a", "-f", "-C", "-i", "-p", "-e", to_text(file)};
    words.insert(words.end(), addresses.begin(), addresses.end());
    if (std::optional<std::string> output = output_of_tool(words)) return *output;
  }
  throw std::runtime_error("symbolize needs llvm-symbolizer or addr2line on the PATH");
}

// An address's first line is "0xADDRESS: PLACE", and further ones are " (inlined by) PLACE".
void read_places(std::string_view output, uint64_t base, Places& places) {
  uint64_t address = 0;
  for_each_line(output, [&](std::string_view line) {
    const bool is_first = line.starts_with("0x");
    if (is_first) std::from_chars(line.data() + 2, line.data() + line.size(), address, 16);
    const size_t mark = line.find(is_first ? ": " : ") ");
    if (mark == std::string_view::npos) return;
    const std::string_view place = line.substr(mark + 2);
    if (!place.starts_with("??")) places[address - base].emplace_back(place.substr(0, place.find(" at ??")));
  });
}

}  // namespace

Places symbolize(const Module& module, const std::set<uint64_t>& offsets,
                 const std::vector<fs::path>& folders) {
  const std::optional<fs::path> file = find_file(module, folders);
  if (!file) return {};
  const uint64_t base = read_pe_header(*file).value_or(PeHeader{}).image_base;
  Places places;
  std::vector<std::string> addresses;
  for (const uint64_t offset : offsets) {
    addresses.push_back(fmt::format("{:#x}", base + offset));
    if (addresses.size() < kAddressesPerRun && offset != *offsets.rbegin()) continue;
    read_places(run_symbolizer(*file, addresses), base, places);
    addresses.clear();
  }
  return places;
}

}  // namespace secheap
