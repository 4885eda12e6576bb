#include <fmt/format.h>

#include <charconv>
#include <iostream>
#include <utility>

#include "commands/commands.h"
#include "common/event_lines.h"
#include "common/platform.h"
#include "common/symbolizer.h"
#include "common/terminal.h"
#include "common/text_file.h"

namespace secheap {
namespace {

struct Frame {
  Module module;
  uint64_t offset = 0;
};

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

// Lays an event out as its report was.
void append_event(const Json& event, std::vector<std::string>& lines) {
  lines.push_back(fmt::format("{} {} {} in process {} ({})", text_of(event, "time"), text_of(event, "action"),
                              text_of(event, "kind"), text_of(event, "pid"), text_of(event, "image")));
  for (const auto& [name, title] :
       {std::pair{"frames", ""}, {"allocated_at", "  allocated at"}, {"freed_at", "  freed at"}}) {
    size_t number = 0;
    for (const Json& frame : event.value(name, Json::array())) {
      if (number == 0 && *title != '\0') lines.emplace_back(title);
      const std::string module = text_of(frame, "module");
      const std::string id = text_of(frame, "build_id");
      lines.push_back(fmt::format("    #{} {}{}", number++,
                                  module.empty() ? "(in no module)" : module + '+' + text_of(frame, "offset"),
                                  id.empty() ? "" : " (build id " + id + ')'));
    }
  }
}

std::vector<std::string> read_lines(const Arguments& arguments) {
  const std::string text = arguments.has("FILE") && arguments.value("FILE") != "-"
                               ? read_text_file(to_path(arguments.value("FILE")), kMaxEventsMib)
                               : read_text(std::cin, "standard input", kMaxEventsMib);
  std::vector<std::string> lines;
  for_each_line(text, [&](std::string_view line) {
    // Syslog puts its own words before an event.
    const Json event = parse_event(line.substr(std::min(line.find('{'), line.size())));
    if (event.is_null()) {
      lines.emplace_back(line);
    } else {
      append_event(event, lines);
    }
  });
  return lines;
}

int symbolize_lines(const Arguments& arguments) {
  const std::vector<std::string> lines = read_lines(arguments);
  std::vector<std::filesystem::path> folders;
  for (const std::string& folder : arguments.values("--modules")) folders.push_back(to_path(folder));

  std::map<Module, std::set<uint64_t>> offsets;
  for (const std::string& line : lines) {
    if (const auto frame = read_frame(line)) offsets[frame->module].insert(frame->offset);
  }
  std::map<Module, Places> places;
  bool found_any = false;
  for (const auto& [module, wanted] : offsets) {
    places[module] = symbolize(module, wanted, folders);
    found_any |= !places[module].empty();
  }

  for (const std::string& line : lines) {
    print(printable(line) + '\n');
    const auto frame = read_frame(line);
    if (!frame) continue;
    const char* lead = "in";
    for (const std::string& place : places[frame->module][frame->offset]) {
      print(fmt::format("         {} {}\n", std::exchange(lead, "inlined by"), printable(place)));
    }
  }
  if (offsets.empty()) throw std::runtime_error("the input holds no frames of a report or an event");
  if (!found_any)
    throw std::runtime_error("no frame has symbols here; name the folder of that build with --modules");
  return 0;
}

}  // namespace

Command symbolize_command() {
  return {
      .name = "symbolize",
      .summary = "Add function, file and line to the frames of reports or events",
      .parameters = {{Parameter::Kind::kOptionalOperand, "FILE",
                      "Reports or events; without it, standard input"},
                     {Parameter::Kind::kValues, "--modules", "Look for modules in this folder first",
                      "FOLDER"}},
      .run = symbolize_lines,
  };
}

}  // namespace secheap
