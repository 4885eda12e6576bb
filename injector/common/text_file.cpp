#include "common/text_file.h"

#include <cstring>
#include <fstream>

#include "base/bits.h"
#include "common/platform.h"

namespace secheap {
namespace {

std::string from_utf16(const std::string& bytes, const std::string& name) {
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

}  // namespace

std::string read_text(std::istream& stream, const std::string& name, size_t limit_mib) {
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
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return from_utf16(bytes, name);
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

std::string read_text_file(const std::filesystem::path& path, size_t limit_mib) {
  const std::string name = "'" + to_text(path) + "'";
  std::ifstream stream(path, std::ios::binary);
  if (!stream) throw std::runtime_error("cannot read " + name + ": " + std::strerror(errno));
  return read_text(stream, name, limit_mib);
}

void for_each_line(std::string_view text, const std::function<void(std::string_view)>& take) {
  // A crash of the machine can leave zeros where a line was to be.
  static constexpr std::string_view kEnds("\r\n\0", 3);
  while (!text.empty()) {
    const size_t end = smaller(text.find_first_of(kEnds), text.size());
    if (text.find_first_not_of(" \t") < end) take(text.substr(0, end));
    text.remove_prefix(smaller(end + 1, text.size()));
  }
}

}  // namespace secheap
