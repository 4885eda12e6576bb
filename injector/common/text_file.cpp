#include "common/text_file.h"

#include <cstring>
#include <fstream>

#include "base/bits.h"
#include "base/text.h"
#include "common/platform.h"

namespace secheap {

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& character : lower)
    character = character >= 'A' && character <= 'Z' ? static_cast<char>(character | 0x20) : character;
  return lower;
}

std::string decode_text(const std::string& bytes, const std::string& name) {
  if (!is_utf16(bytes)) return std::string(without_utf8_bom(bytes));
  const size_t high = bytes[0] == '\xFE' ? 0 : 1;
  std::u16string units;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    units += static_cast<char16_t>(static_cast<uint8_t>(bytes[i + high]) << 8 |
                                   static_cast<uint8_t>(bytes[i + 1 - high]));
  }
  try {
    return to_text(std::filesystem::path(units));
  } catch (const std::system_error&) {
    throw std::runtime_error(name + " is not valid UTF-16");
  }
}

std::string read_text_file(const std::filesystem::path& path, size_t limit_mib) {
  const std::string name = "'" + to_text(path) + "'";
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + name + ": " + std::strerror(errno));
  std::string bytes;
  std::string chunk(64 * kKiB, '\0');
  while (stream) {
    stream.read(chunk.data(), static_cast<std::streamsize>(chunk.size()));
    bytes.append(chunk, 0, static_cast<size_t>(stream.gcount()));
    if (bytes.size() > limit_mib * kMiB) {
      throw std::runtime_error(name + " is larger than the limit of " + std::to_string(limit_mib) + " MiB");
    }
  }
  if (stream.bad()) throw std::runtime_error("cannot read " + name + ": " + std::strerror(errno));
  return decode_text(bytes, name);
}

}  // namespace secheap
