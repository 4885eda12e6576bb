#include <fmt/format.h>

#include <charconv>
#include <utility>

#include "commands/commands.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "events/lines.h"
#include "events/parser.h"
#include "events/symbolizer.h"
#include "report/modules.h"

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
void append_event(const LoggedEvent& event, std::string& text) {
  static constexpr std::string_view kTitles[] = {"", "  allocated at\n", "  freed at\n"};
  const auto add_line = [&text](const std::string& line) { text.append(printable(line)) += '\n'; };
  add_line(fmt::format("{} {} {} in process {} ({})", event.time, event.action, event.kind, event.pid,
                       event.image));
  for (size_t index = 0; index < std::size(kTitles); ++index) {
    if (!event.stacks[index].empty()) text += kTitles[index];
    size_t number = 0;
    for (const auto& [module, offset, id] : event.stacks[index]) {
      add_line(fmt::format("    #{} {}{}", number++,
                           module.empty() ? "(in no module)" : fmt::format("{}+{}", module, offset),
                           id.empty() ? "" : fmt::format(" (build id {})", id)));
    }
  }
}

std::string read_reports(const std::string& file) {
  std::string text;
  EventParser parser;
  read_log_lines(file, SizeLimit::kMaxEvents, [&](std::string_view line) {
    // A log puts its own words before an event.
    if (const LoggedEvent* event = parser.parse(line.substr(std::min(line.find('{'), line.size())))) {
      append_event(*event, text);
    } else {
      text.append(line) += '\n';
    }
  });
  return text;
}

// The runtimes seldom have symbols, and are not what the reader is after.
void explain_gaps(const std::map<Module, ModuleSymbols>& modules) {
  constexpr size_t kMostNamed = 20;
  size_t gaps = 0;
  bool any_resolved = false;
  for (const auto& [module, symbols] : modules) {
    if (is_runtime_module(file_name_in(module.path))) continue;
    any_resolved |= symbols.has_names;
    if (symbols.has_lines || ++gaps > kMostNamed) continue;
    const char* gap = symbols.has_names  ? "has names but no lines"
                      : symbols.has_file ? "is not resolved: it has no symbols"
                                         : "is not resolved: no file of that build was found";
    complain(fmt::format("warning: '{}'{} {}", module.path,
                         module.build_id.empty() ? "" : " (build id " + module.build_id + ')', gap));
  }
  if (gaps > kMostNamed) complain(fmt::format("warning: {} more modules have no lines", gaps - kMostNamed));
  if (!any_resolved)
    throw std::runtime_error(
        "no frame of the program has symbols here; name the folder of that build with --modules");
}

int symbolize_lines(const Arguments& arguments) {
  std::vector<std::filesystem::path> folders;
  for (const std::string& folder : arguments.values("--modules")) folders.push_back(to_path(folder));
  ModuleFinder finder(folders);
  const std::string text = read_reports(arguments.has("FILE") ? arguments.value("FILE") : "-");

  std::map<Module, ModuleSymbols> modules;
  for_each_line(text, [&](std::string_view line) {
    if (const auto frame = read_frame(line)) modules[frame->module].places.try_emplace(frame->offset);
  });
  symbolize(modules, finder);

  LinePrinter printer;
  for_each_line(text, [&](std::string_view line) {
    printer.add(printable(line));
    const auto frame = read_frame(line);
    if (!frame) return;
    const char* lead = "in";
    for (const std::string& place : modules[frame->module].places[frame->offset])
      printer.add(fmt::format("         {} {}", std::exchange(lead, "inlined by"), printable(place)));
  });
  printer.finish();
  if (modules.empty()) throw std::runtime_error("the input holds no frames of a report or an event");
  explain_gaps(modules);
  return 0;
}

}  // namespace

Command symbolize_command() {
  return {
      .name = "symbolize",
      .summary = "Add function, file and line to the frames of reports or events",
      .parameters = {{Parameter::Kind::kOptionalOperand, "FILE",
                      "Reports or events; without it, standard input"},
                     {Parameter::Kind::kValues, "--modules",
                      "Look for modules and .build-id stores in and below this folder first", "FOLDER"}},
      .run = symbolize_lines,
  };
}

}  // namespace secheap
