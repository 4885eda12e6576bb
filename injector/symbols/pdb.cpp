// The few parts of a PDB that identify it. LLVM's documentation describes them, in "The PDB File Format".
#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "base/bits.h"
#include "symbols/files.h"

namespace secheap {
namespace {

constexpr size_t kSectionHeaderSize = 40;

// A PDB is a set of numbered streams, each of which is a list of blocks. What is damaged reads as empty.
class PdbStreams {
 public:
  explicit PdbStreams(const fs::path& path) : file_(path, std::ios::binary) {
    const std::string header = read(0, 56);
    if (!header.starts_with("Microsoft C/C++ MSF 7.00\r\n")) return;
    block_size_ = number_at<uint32_t>(header, 32);
    const uint64_t file_size = block_size_ * number_at<uint32_t>(header, 40);
    if (block_size_ < 512 || block_size_ > 64 * kKiB || read(file_size - 1, 1).empty()) return;
    const std::string blocks = read(block_size_ * number_at<uint32_t>(header, 52), block_size_);
    directory_ = read_blocks(blocks, 0, std::min<uint64_t>(number_at<uint32_t>(header, 44), 64 * kMiB));
  }

  // Up to `size` bytes from `from` on. The directory has a count, each stream's size, and each one's blocks.
  std::string read_stream(size_t stream, uint64_t from, uint64_t size) {
    const size_t count = number_at<uint32_t>(directory_, 0);
    size_t list = 4 + 4 * count;
    if (stream >= count || from > size_of(stream)) return {};
    for (size_t earlier = 0; earlier < stream; ++earlier)
      list += 4 * static_cast<size_t>((size_of(earlier) + block_size_ - 1) / block_size_);
    if (list > directory_.size()) return {};
    return read_blocks(std::string_view(directory_).substr(list), from,
                       std::min(size, size_of(stream) - from));
  }

 private:
  [[nodiscard]] uint64_t size_of(size_t stream) const {
    const auto size = number_at<uint32_t>(directory_, 4 + 4 * stream);
    return size == UINT32_MAX ? 0 : size;
  }

  std::string read(uint64_t at, uint64_t size) {
    std::string bytes(static_cast<size_t>(size), '\0');
    file_.seekg(static_cast<std::streamoff>(at)).read(bytes.data(), static_cast<std::streamsize>(size));
    return file_ ? bytes : "";
  }

  std::string read_blocks(std::string_view blocks, uint64_t from, uint64_t size) {
    std::string bytes;
    for (uint64_t at = from; at < from + size && file_; at = from + bytes.size()) {
      const uint64_t start =
          block_size_ * number_at<uint32_t>(blocks, 4 * static_cast<size_t>(at / block_size_));
      bytes += read(start + at % block_size_, std::min(block_size_ - at % block_size_, from + size - at));
    }
    return bytes;
  }

  std::ifstream file_;
  uint64_t block_size_ = 0;
  std::string directory_;
};

// A PE32+ file, which serves for 32-bit code too: only the sections' addresses matter. One more section
// holds the debug directory and its CodeView record.
std::string stub_module_for(const Pdb& pdb, std::string_view pdb_name) {
  constexpr size_t kHeader = 64;
  constexpr size_t kOptionalHeader = kHeader + 24;
  constexpr size_t kSections = kOptionalHeader + 240;
  constexpr size_t kDebugDirectorySize = 28;
  const size_t count = pdb.sections.size() / kSectionHeaderSize;
  const size_t added = kSections + count * kSectionHeaderSize;
  const size_t data = (added + kSectionHeaderSize + 511) / 512 * 512;
  const std::string record = fmt::format("RSDS{}{}", pdb.guid_and_age, pdb_name) + '\0';

  std::string image(data + 512, '\0');
  const auto put_text = [&image](size_t at, std::string_view text) { image.replace(at, text.size(), text); };
  const auto put = [&image](size_t at, size_t number) {
    for (size_t byte = 0; byte < 4; ++byte) image[at + byte] = static_cast<char>(number >> (8 * byte));
  };
  put_text(kSections, std::string_view(pdb.sections).substr(0, added - kSections));
  size_t end = 0;
  for (size_t at = kSections; at < added; at += kSectionHeaderSize) {
    end = std::max<size_t>(end, number_at<uint32_t>(image, at + 8) + number_at<uint32_t>(image, at + 12));
    put_text(at + 16, std::string(20, '\0'));  // The file holds none of the section's contents.
  }
  constexpr size_t kSectionAlignment = 4096;
  const size_t address = align_up(end, kSectionAlignment);

  put_text(0, "MZ");
  put(60, kHeader);
  put_text(kHeader, "PE");
  put(kHeader + 4, pdb.machine | ((count + 1) << 16));  // Machine, NumberOfSections
  put(kHeader + 20, 240 | (0x2022 << 16));              // SizeOfOptionalHeader, Characteristics
  put(kOptionalHeader, 0x20B);                          // Magic
  put(kOptionalHeader + 24, 0x10000000);                // ImageBase
  put(kOptionalHeader + 32, kSectionAlignment);
  put(kOptionalHeader + 36, 512);                          // FileAlignment
  put(kOptionalHeader + 56, address + kSectionAlignment);  // SizeOfImage
  put(kOptionalHeader + 60, data);                         // SizeOfHeaders
  put(kOptionalHeader + 108, 16);                          // NumberOfRvaAndSizes
  put(kOptionalHeader + 160, address);                     // The debug directory's address
  put(kOptionalHeader + 164, kDebugDirectorySize);         // and size
  put(added + 8, 512);                                     // VirtualSize
  put(added + 12, address);                                // VirtualAddress
  put(added + 16, 512);                                    // SizeOfRawData
  put(added + 20, data);                                   // PointerToRawData
  put(data + 12, 2);                                       // IMAGE_DEBUG_TYPE_CODEVIEW
  put(data + 16, record.size());                           // SizeOfData
  put(data + 20, address + kDebugDirectorySize);           // AddressOfRawData
  put(data + 24, data + kDebugDirectorySize);              // PointerToRawData
  put_text(data + kDebugDirectorySize, record);
  return image;
}

}  // namespace

std::optional<Pdb> read_pdb(const fs::path& path) {
  constexpr size_t kInfoStream = 1;
  constexpr size_t kDbiStream = 3;
  constexpr size_t kDbiHeaderSize = 64;
  PdbStreams streams(path);
  const std::string info = streams.read_stream(kInfoStream, 0, 28);
  const std::string dbi = streams.read_stream(kDbiStream, 0, kDbiHeaderSize);
  if (info.size() != 28 || dbi.size() != kDbiHeaderSize) return std::nullopt;
  const std::string guid = info.substr(12);
  Pdb pdb{code_view_id(guid + dbi.substr(8, 4)), guid + info.substr(8, 4), {}, number_at<uint16_t>(dbi, 58)};

  // After six substreams, whose sizes the header has, come the numbers of the optional streams.
  uint64_t at = kDbiHeaderSize;
  for (const size_t field : {24U, 28U, 32U, 36U, 40U, 52U}) at += number_at<uint32_t>(dbi, field);
  const std::string optional = streams.read_stream(kDbiStream, at, 12);
  const bool has_omap = number_at<uint16_t>(optional, 8) != UINT16_MAX;
  if (!has_omap) pdb.sections = streams.read_stream(number_at<uint16_t>(optional, 10), 0, 64 * kKiB);
  return pdb;
}

StubModule::StubModule(const fs::path& pdb_file, const Pdb& pdb)
    : folder_(fs::temp_directory_path() / fmt::format("secheap-{:08x}", std::random_device()())) {
  constexpr const char* kPdbName = "module.pdb";
  if (!create_directory(folder_)) throw std::runtime_error("'" + to_text(folder_) + "' exists already");
  std::error_code error;
  permissions(folder_, fs::perms::owner_all, error);
  create_symlink(pdb_file, folder_ / kPdbName, error);
  if (error || !exists(folder_ / kPdbName, error)) copy_file(pdb_file, folder_ / kPdbName, error);
  if (!error && std::ofstream(path(), std::ios::binary) << stub_module_for(pdb, kPdbName) << std::flush)
    return;
  remove_all(folder_, error);
  throw std::runtime_error("cannot write to '" + to_text(folder_.parent_path()) + "'");
}

StubModule::~StubModule() {
  std::error_code ignored;
  remove_all(folder_, ignored);
}

}  // namespace secheap
