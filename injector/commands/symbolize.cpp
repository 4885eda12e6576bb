// Adds function, file and line to the frames of reports and events.
#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "command.h"
#include "common/json.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "events/event.h"
#include "symbols/symbols.h"

namespace secheap {
namespace {

// A log puts its own words before an event.
const LoggedEvent* event_in(std::string_view line, EventParser& parser) {
  return parser.parse(line.substr(std::min(line.find('{'), line.size())));
}

Frame frame_of(const LoggedFrame& logged) {
  Frame frame{{std::string(logged.module), std::string(logged.build_id)}};
  const std::string_view offset = logged.offset;
  const char* end = offset.data() + offset.size();
  if (!offset.starts_with("0x") ||
      std::from_chars(offset.data() + 2, end, frame.offset, 16).ec != std::errc())
    return {};
  return frame;
}

void add_location(const SourceLocation& location, size_t longest_name, Json& object) {
  const std::string& name = location.function;
  object["function"] = name.size() > longest_name ? name.substr(0, longest_name) + "..." : name;
  if (location.file.empty()) return;
  object["file"] = location.file;
  object["line"] = location.line;
}

// How much of its locations a frame gets.
struct Detail {
  size_t longest_name;
  bool has_inliners;
};

void add_locations(const std::vector<LoggedFrame>& logged, const Symbols& symbols, Detail detail,
                   Json& stack) {
  auto next = logged.begin();
  for (Json& frame : stack) {
    const bool is_flat = frame.is_string() && frame.get_ref<const std::string&>().starts_with("@{module=");
    if (next == logged.end() || (!is_flat && !frame.is_object())) continue;
    if (is_flat) frame = {{"module", next->module}, {"offset", next->offset}, {"build_id", next->build_id}};
    const auto found = symbols.locations.find(frame_of(*next++));
    if (found == symbols.locations.end()) continue;
    for (const char* earlier : {"file", "line", "inlined_by"}) frame.erase(earlier);
    add_location(found->second[0], detail.longest_name, frame);
    for (size_t index = 1; detail.has_inliners && index < found->second.size(); ++index)
      add_location(found->second[index], detail.longest_name, frame["inlined_by"].emplace_back());
  }
}

std::string with_locations(const LoggedEvent& event, const Symbols& symbols) {
  // The names of templates can make a line too long for `events` to read back.
  for (const Detail detail : {Detail{SIZE_MAX, true}, Detail{200, true}, Detail{200, false}}) {
    Json json = Json::parse(event.json, nullptr, false);
    for (size_t index = 0; index < std::size(kStackNames); ++index) {
      const auto stack = json.find(kStackNames[index]);
      if (stack != json.end() && stack->is_array())
        add_locations(event.stacks[index], symbols, detail, *stack);
    }
    if (json.is_discarded()) break;
    if (std::string line = to_json_text(json); line.size() <= kLongestLine) return line;
  }
  return to_json_line(event).value_or("") + '\n';
}

// Each of these two gives false if it had frames, and could resolve none of the program's.
bool symbolize_events(const std::string& file, const std::vector<fs::path>& folders) {
  std::vector<std::string> events;
  std::set<Frame> frames;
  size_t others = 0;
  EventParser parser;
  read_log_lines(file, SizeLimit::kMaxEvents, [&](std::string_view line) {
    const LoggedEvent* event = event_in(line, parser);
    others += event == nullptr ? 1 : 0;
    if (event == nullptr) return;
    events.emplace_back(event->json);
    for (const std::vector<LoggedFrame>& stack : event->stacks) {
      for (const LoggedFrame& frame : stack) frames.insert(frame_of(frame));
    }
  });
  std::erase_if(frames, [](const Frame& frame) { return frame.module.path.empty(); });
  if (others != 0 && events.empty())
    throw std::runtime_error(name_of_source(file) + " holds no events; for a report, leave out --json");
  if (others != 0)
    complain(fmt::format("warning: {}: skipped {} line(s) without an event", name_of_source(file), others));

  const Symbols symbols = resolve_frames(frames, folders);
  for (const std::string& event : events) print(with_locations(*parser.parse(event), symbols));
  return frames.empty() || symbols.has_program_frame;
}

bool symbolize_reports(const std::string& file, const std::vector<fs::path>& folders) {
  std::string text;
  EventParser parser;
  read_log_lines(file, SizeLimit::kMaxEvents, [&](std::string_view line) {
    if (const LoggedEvent* event = event_in(line, parser)) {
      append_as_report(*event, text);
    } else {
      text.append(line) += '\n';
    }
  });
  const std::set<Frame> frames = frames_in(text);
  const Symbols symbols = resolve_frames(frames, folders);
  print(with_source_lines(text, symbols));
  if (frames.empty()) throw std::runtime_error("the input holds no frames of a report or an event");
  return symbols.has_program_frame;
}

int symbolize(const Arguments& arguments) {
  std::vector<fs::path> folders;
  for (const std::string& folder : arguments.values("--modules")) folders.push_back(to_path(folder));
  const std::string file = arguments.has("FILE") ? arguments.value("FILE") : "-";
  if (arguments.has("--json") ? symbolize_events(file, folders) : symbolize_reports(file, folders)) return 0;
  throw std::runtime_error(
      "no frame of the program has symbols here; name the folder of that build with --modules");
}

}  // namespace

Command symbolize_command() {
  return {
      .name = "symbolize",
      .summary = "Add function, file and line to the frames of reports or events",
      .parameters = {{Parameter::Kind::kOptionalOperand, "FILE",
                      "Reports or events; without it, standard input"},
                     {Parameter::Kind::kValues, "--modules",
                      "Look for modules, PDBs and symbol stores in and below this folder first", "FOLDER"},
                     {Parameter::Kind::kFlag, "--json", "Print the events, one JSON object a line"}},
      .run = symbolize,
  };
}

}  // namespace secheap
