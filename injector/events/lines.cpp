#include "events/lines.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/bits.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "events/json_splitter.h"
#include "events/log_access.h"

namespace secheap {
namespace {

using namespace std::string_view_literals;

constexpr size_t kPieceSize = 256 * kKiB;

void refuse_archives(std::string_view start, const std::string& name) {
  static constexpr std::pair<std::string_view, const char*> kArchives[] = {{"\x1F\x8B", "gzip"},
                                                                           {"\xFD"
                                                                            "7zXZ",
                                                                            "xz"},
                                                                           {"\x28\xB5\x2F\xFD", "zstd"},
                                                                           {"BZh", "bzip2"},
                                                                           {"PK\x03\x04", "zip"},
                                                                           {"\x04\x22\x4D\x18", "lz4"}};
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
    if (line.starts_with("\xEF\xBB\xBF")) line.remove_prefix(3);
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

// `waiting` is a byte order mark and some UTF-16. The mark stays, and so does half of a character.
std::string take_utf16(std::string& waiting, const std::string& name) {
  size_t size = waiting.size() / 2 * 2;
  if ((waiting[size - (waiting[0] == '\xFE' ? 2 : 1)] & 0xFC) == 0xD8) size -= 2;
  std::istringstream whole(waiting.substr(0, size));
  waiting.erase(2, size - 2);
  return read_text(whole, name, 1);
}

}  // namespace

std::string name_of_source(const std::string& file) {
  return file == "-" ? "standard input" : "'" + file + "'";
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
    const bool is_utf16 =
        is_first ? bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF") : !utf16.empty();
    total += bytes.size();
    if (limit == SizeLimit::kMaxEvents && total > kMaxEventsMib * kMiB) {
      throw std::runtime_error(fmt::format(
          "{} is larger than the limit of {} MiB; 'events --summary' has none", name, kMaxEventsMib));
    }
    const std::string decoded = is_utf16 ? take_utf16(utf16.append(bytes), name) : "";
    const std::string_view text = is_utf16 ? std::string_view(decoded) : bytes;
    if (is_first) is_document = is_json_document(text);
    is_document ? document.add(text) : splitter.add(text);
    if (splitter.bytes_since_last_line() > kMaxEventsMib * kMiB)
      throw std::runtime_error(
          fmt::format("{} is no log: it has no line within {} MiB", name, kMaxEventsMib));
  }
  is_document ? document.finish() : splitter.finish();
}

void LinePrinter::add(std::string_view line) {
  waiting_.append(line) += '\n';
  if (waiting_.size() >= 16 * kKiB) finish();
}

void LinePrinter::finish() { print(std::exchange(waiting_, {})); }

}  // namespace secheap
