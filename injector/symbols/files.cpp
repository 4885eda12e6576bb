#include "symbols/files.h"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>

#include "base/bits.h"
#include "common/text_file.h"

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

std::optional<PeHeader> read_pe_header(const fs::path& path) {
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

}  // namespace

std::string code_view_id(std::string_view record) {
  if (record.size() < kCodeViewIdSize) return {};
  // The first three fields of a GUID are little-endian.
  std::string guid(record.substr(0, 16));
  for (const auto& [from, to] : {std::pair{0, 4}, {4, 6}, {6, 8}})
    std::reverse(guid.begin() + from, guid.begin() + to);
  return fmt::format("{}{:x}", in_hex(guid), number_at<uint32_t>(record, 16));
}

// An id is a hash or a GUID, so a file that holds its record anywhere is that build, or that build's debug
// file.
BuildIds build_ids_in(const fs::path& path) {
  constexpr size_t kOverlap = 1024;
  constexpr size_t kLongestId = 32;  // As in a report.
  if (const std::optional<Pdb> pdb = read_pdb(path)) return {{pdb->build_id, ""}};
  const std::optional<PeHeader> pe = read_pe_header(path);
  // An ELF note has the id's length, then its type and owner, and then the id.
  const std::string_view mark = pe ? "RSDS" : std::string_view("\3\0\0\0GNU\0", 8);
  BuildIds ids;
  if (pe) ids.try_emplace(pe->stamp_id);
  std::ifstream file(path, std::ios::binary);
  std::string window(kMiB + kOverlap, '\0');
  for (std::streamoff start = 0; file; start += kMiB) {
    file.seekg(start).read(window.data(), static_cast<std::streamsize>(window.size()));
    const std::string_view bytes(window.data(), static_cast<size_t>(file.gcount()));
    for (size_t at = bytes.find(mark, 4); at != std::string_view::npos; at = bytes.find(mark, at + 1)) {
      const std::string_view rest = bytes.substr(at + mark.size(), kOverlap / 2);
      if (pe) {
        const std::string_view name = rest.substr(std::min(kCodeViewIdSize, rest.size()));
        ids[code_view_id(rest)] = name.substr(0, name.find('\0'));
      } else {
        ids.try_emplace(
            in_hex(rest.substr(0, std::min<size_t>(static_cast<uint8_t>(bytes[at - 4]), kLongestId))));
      }
    }
  }
  return ids;
}

uint64_t image_base_of(const fs::path& file) { return read_pe_header(file).value_or(PeHeader{}).image_base; }

}  // namespace secheap
