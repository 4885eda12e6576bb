#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <utility>

#include "common/terminal.h"
#include "common/text_file.h"
#include "events/event.h"
#include "symbols/symbols.h"

namespace secheap {
namespace {

// "#N MODULE+0xOFFSET (build id ID)", after anything that a log has put before it.
std::optional<Frame> read_frame(std::string_view line) {
  static constexpr std::string_view kBuildId = " (build id ";
  const size_t number = line.find('#');
  const size_t space = line.find(' ', number);
  const size_t plus = line.rfind("+0x");
  if (plus == std::string_view::npos || space >= plus) return std::nullopt;
  Frame frame{{std::string(line.substr(space + 1, plus - space - 1))}};
  const char* end = line.data() + line.size();
  const auto [after, error] = std::from_chars(line.data() + plus + 3, end, frame.offset, 16);
  if (error != std::errc()) return std::nullopt;
  if (std::string_view rest(after, end); rest.starts_with(kBuildId)) {
    rest.remove_prefix(kBuildId.size());
    frame.module.build_id = rest.substr(0, rest.find(')'));
  }
  return frame;
}

}  // namespace

std::set<Frame> frames_in(std::string_view text) {
  std::set<Frame> frames;
  for_each_line(text, [&](std::string_view line) {
    if (const auto frame = read_frame(line)) frames.insert(*frame);
  });
  return frames;
}

std::string with_source_lines(std::string_view text, const Symbols& symbols) {
  std::string result;
  for_each_line(text, [&](std::string_view line) {
    result.append(printable(line)) += '\n';
    const auto frame = read_frame(line);
    if (!frame || !symbols.locations.contains(*frame)) return;
    const char* lead = "in";
    for (const SourceLocation& location : symbols.locations.at(*frame)) {
      result +=
          fmt::format("         {} {}", std::exchange(lead, "inlined by"), printable(location.function));
      if (!location.file.empty()) result += fmt::format(" at {}:{}", printable(location.file), location.line);
      if (location.column != 0) result += fmt::format(":{}", location.column);
      result += '\n';
    }
  });
  return result;
}

void append_as_report(const LoggedEvent& event, std::string& text) {
  static constexpr std::string_view kTitles[] = {"", "  allocated at\n", "  freed at\n"};
  const auto add_line = [&text](const std::string& line) { text.append(printable(line)) += '\n'; };
  add_line(fmt::format("{} {} {} in process {} ({})", event.time, event.action, event.kind, event.pid,
                       event.image));
  for (size_t index = 0; index < std::size(kTitles); ++index) {
    if (!event.stacks[index].empty()) text += kTitles[index];
    size_t number = 0;
    for (const LoggedFrame& frame : event.stacks[index]) {
      add_line(fmt::format(
          "    #{} {}{}", number++,
          frame.module.empty() ? "(in no module)" : fmt::format("{}+{}", frame.module, frame.offset),
          frame.build_id.empty() ? "" : fmt::format(" (build id {})", frame.build_id)));
    }
  }
}

}  // namespace secheap
