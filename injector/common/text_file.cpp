#include "common/text_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <functional>
#include <utility>

#include "base/bits.h"
#include "base/text.h"
#include "common/json.h"
#include "common/platform.h"

namespace secheap {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";

// Events that a tool has saved as a JSON document and not as lines: an array or single objects, in any
// layout. Each event comes out as one line, and only one is kept at a time.
class JsonSplitter {
 public:
  explicit JsonSplitter(const std::function<void(std::string_view)>& take) : take_(take) {}

  void add(std::string_view text) {
    constexpr uint32_t kEventOnItsOwnLine = '\n' << 16 | '{' << 8 | '"';
    for (const char character : text) {
      latest_ = latest_ << 8 | static_cast<uint8_t>(character);
      // An event that was cut short must not swallow the lines that were appended to it.
      if ((is_in_string_ && character == '\n') ||
          (depth_ > 1 && (latest_ & 0xFFFFFF) == kEventOnItsOwnLine)) {
        end_item();
        if (character == '"') add_between_items('{');
      }
      item_.empty() ? add_between_items(character) : add_to_item(character);
    }
  }

  // A document that was cut short ends in a line that is no event.
  void finish() {
    if (!item_.empty() || is_in_array_) take_("[");
  }

 private:
  void add_between_items(char character) {
    if (character == '[' || character == ']') is_in_array_ = character == '[';
    if (character == '{' || (character == '"' && is_in_array_)) add_to_item(character);
  }

  void add_to_item(char character) {
    if (!is_in_string_ && kBlanks.find(character) != std::string_view::npos) return;
    if (item_.size() <= kLongestLine) item_ += character;
    if (is_in_string_) {
      is_in_string_ = is_escaped_ || character != '"';
      is_escaped_ = !is_escaped_ && character == '\\';
    } else if (character == '"') {
      is_in_string_ = true;
    } else if (character == '{' || character == '}') {
      depth_ = character == '{' ? depth_ + 1 : depth_ - 1;
    } else if (item_ == R"({"value":[)") {
      // Windows PowerShell wraps an array in such an object.
      item_.clear();
      depth_ = 0;
      is_in_array_ = true;
      return;
    }
    if (depth_ == 0 && !is_in_string_) end_item();
  }

  void end_item() {
    // Lines that went to ConvertTo-Json as text have become strings.
    const Json line = item_.starts_with('"') ? Json::parse(item_, nullptr, false) : Json();
    take_(line.is_string() ? line.get_ref<const std::string&>() : item_);
    item_.clear();
    depth_ = 0;
    is_in_string_ = is_escaped_ = false;
  }

  const std::function<void(std::string_view)>& take_;
  std::string item_;  // Without the blanks between its tokens.
  size_t depth_ = 0;  // Of the objects that are open in the item.
  bool is_in_string_ = false;
  bool is_escaped_ = false;
  bool is_in_array_ = false;
  uint32_t latest_ = 0;  // The last four characters.
};

// Whether a text that starts so is an array of objects or strings, or an object over several lines.
bool is_json_document(std::string_view start) {
  start = without_utf8_bom(start);
  start.remove_prefix(std::min(start.find_first_not_of(kBlanks), start.size()));
  const size_t second = start.find_first_not_of(kBlanks, 1);
  if (second == std::string_view::npos) return false;
  if (start[0] == '[') return start[second] == '{' || start[second] == '"' || start[second] == ']';
  return start[0] == '{' && (start.find('\n') < second || start.starts_with(R"({"value":[)"));
}

using namespace std::string_view_literals;

constexpr size_t kPieceSize = 256 * kKiB;

void refuse_archives(std::string_view start, const std::string& name) {
  static constexpr std::pair<std::string_view, const char*> kArchives[] = {
      {"\x1F\x8B", "gzip"}, {"\xFD\x37zXZ", "xz"}, {"\x28\xB5\x2F\xFD", "zstd"},
      {"BZh", "bzip2"},     {"PK\x03\x04", "zip"}, {"\x04\x22\x4D\x18", "lz4"},
  };
  for (const auto& [magic, format] : kArchives) {
    if (start.starts_with(magic))
      throw std::runtime_error(
          fmt::format("{} is packed with {}; unpack it, or pipe it into 'secheap events -'", name, format));
  }
}

class LineSplitter {
 public:
  explicit LineSplitter(const std::function<void(std::string_view)>& take) : take_(take) {}

  void add(std::string_view text) {
    since_last_line_ += text.size();
    // A crash of the machine can leave zeros where a line was to be.
    static constexpr std::string_view kEnds = "\n\r\0"sv;
    size_t next[kEnds.size()];
    for (size_t kind = 0; kind < kEnds.size(); ++kind) next[kind] = text.find(kEnds[kind]);
    for (size_t from = 0;;) {
      size_t* end = std::ranges::min_element(next);
      const std::string_view part = text.substr(from, *end - from);
      const bool is_whole = begun_.empty() && *end != std::string_view::npos;
      if (!is_whole && begun_.size() <= 2 * kLongestLine) begun_ += part;
      if (*end == std::string_view::npos) return;
      end_line(is_whole ? part : begun_);
      from = *end + 1;
      *end = text.find(text[*end], from);
    }
  }

  void finish() { end_line(begun_); }
  [[nodiscard]] size_t bytes_since_last_line() const { return since_last_line_; }

 private:
  void end_line(std::string_view line) {
    // Files that were joined each bring their byte order mark.
    line = without_utf8_bom(line);
    if (line.find_first_not_of(" \t") != std::string_view::npos) {
      take_(line);
      since_last_line_ = 0;
    }
    begun_.clear();
  }

  const std::function<void(std::string_view)>& take_;
  std::string begun_;
  size_t since_last_line_ = 0;
};

// Gives UTF-8 without the mark. Throws an error that starts with `name` if the UTF-16 is not valid.
std::string decode_text(const std::string& bytes, const std::string& name) {
  if (!is_utf16(bytes)) return std::string(without_utf8_bom(bytes));
  const size_t high = bytes[0] == '\xFE' ? 0 : 1;
  std::u16string units;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    units += static_cast<char16_t>(static_cast<uint8_t>(bytes[i + high]) << 8 |
                                   static_cast<uint8_t>(bytes[i + 1 - high]));
  }
  try {
    return to_text(fs::path(units));
  } catch (const std::system_error&) {
    throw std::runtime_error(name + " is not valid UTF-16");
  }
}

// `waiting` is a byte order mark and some UTF-16. The mark stays, and so does half of a character.
std::string take_utf16(std::string& waiting, const std::string& name) {
  size_t size = waiting.size() / 2 * 2;
  if ((waiting[size - (waiting[0] == '\xFE' ? 2 : 1)] & 0xFC) == 0xD8) size -= 2;
  const std::string whole = waiting.substr(0, size);
  waiting.erase(2, size - 2);
  return decode_text(whole, name);
}

}  // namespace

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& character : lower)
    character = character >= 'A' && character <= 'Z' ? static_cast<char>(character | 0x20) : character;
  return lower;
}

std::string read_text_file(const fs::path& path, size_t limit_mib) {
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

std::string name_of_source(const std::string& file) {
  return file == "-" ? "standard input" : "'" + file + "'";
}

void for_each_line(std::string_view text, const std::function<void(std::string_view)>& take) {
  LineSplitter splitter(take);
  splitter.add(text);
  splitter.finish();
}

void read_log_lines(const std::string& file, SizeLimit limit,
                    const std::function<void(std::string_view)>& take) {
  const std::string name = name_of_source(file);
  const ByteSource source = open_log(file);
  LineSplitter splitter(take);
  JsonSplitter document(take);
  bool is_document = false;
  std::string piece(kPieceSize, '\0');
  std::string utf16;
  for (uint64_t total = 0;;) {
    const std::string_view bytes(piece.data(), source(piece));
    if (bytes.empty()) break;
    const bool is_first = total == 0;
    if (is_first) refuse_archives(bytes, name);
    const bool is_wide = is_first ? is_utf16(bytes) : !utf16.empty();
    total += bytes.size();
    if (limit == SizeLimit::kMaxEvents && total > kMaxEventsMib * kMiB) {
      throw std::runtime_error(fmt::format(
          "{} is larger than the limit of {} MiB; 'events --summary' has none", name, kMaxEventsMib));
    }
    const std::string decoded = is_wide ? take_utf16(utf16.append(bytes), name) : "";
    const std::string_view text = is_wide ? std::string_view(decoded) : bytes;
    if (is_first) is_document = is_json_document(text);
    is_document ? document.add(text) : splitter.add(text);
    if (splitter.bytes_since_last_line() > kMaxEventsMib * kMiB)
      throw std::runtime_error(
          fmt::format("{} is no log: it has no line within {} MiB", name, kMaxEventsMib));
  }
  is_document ? document.finish() : splitter.finish();
}

}  // namespace secheap
