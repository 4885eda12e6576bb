#include <fmt/format.h>

#include <charconv>

#include "commands/commands.h"
#include "common/event_relay.h"
#include "common/terminal.h"
#include "events/filter.h"
#include "events/lines.h"
#include "events/log_files.h"
#include "events/view.h"

namespace secheap {
namespace {

// False if the file could not be read to its end, or if the user has named one that is no log.
bool read_events(const std::string& file, bool is_named, SizeLimit limit, const EventFilter& filter,
                 EventView& view) {
  size_t damaged = 0;
  size_t newer = 0;
  bool has_event = false;
  bool is_whole = true;
  EventParser parser;
  try {
    read_log_lines(file, limit, [&](std::string_view line) {
      const LoggedEvent* event = parser.parse(line);
      has_event |= event != nullptr;
      if (event != nullptr && event->is_of_newer_format()) {
        ++newer;
      } else if (event == nullptr || (filter.passes(*event) && !view.add(*event))) {
        ++damaged;
      }
    });
  } catch (const std::runtime_error& error) {
    complain(error.what());
    is_whole = false;
  }
  const std::string name = name_of_source(file);
  if (damaged != 0 && !has_event && is_named) {
    complain(
        name +
        R"( holds no events, which are JSON objects with a numeric "format", as 'events --json' prints)");
    return false;
  }
  if (damaged != 0) complain(fmt::format("warning: {}: skipped {} cut or damaged line(s)", name, damaged));
  if (newer != 0)
    complain(fmt::format("warning: {}: skipped {} event(s) whose format needs a newer SecHeap", name, newer));
  return is_whole;
}

uint32_t read_pid(const std::string& text) {
  uint32_t pid = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), pid);
  if (error != std::errc() || *end != '\0')
    throw UsageError("--relay-for takes a process id, not '" + text + "'");
  return pid;
}

int show_events(const Arguments& arguments) {
  const EventFilter filter(arguments);
  arguments.has("--relay-for") ? relay_events_for(read_pid(arguments.value("--relay-for"))) : relay_events();
  if (arguments.has("--relay") || arguments.has("--relay-for")) return 0;

  const bool as_json = arguments.has("--json");
  const bool sums_up = arguments.has("--summary");
  const std::unique_ptr<EventView> view = sums_up ? make_summary(as_json) : make_listing(as_json);
  int exit_code = 0;
  for (const std::string& file :
       arguments.has("FILE") ? expand_wildcards(arguments.values("FILE")) : usual_logs()) {
    if (!read_events(file, arguments.has("FILE"), sums_up ? SizeLimit::kNone : SizeLimit::kMaxEvents, filter,
                     *view))
      exit_code = kExitFailure;
  }
  if (as_json || !view->is_empty()) {
    view->show();
  } else if (exit_code == 0) {
    print("No events.\n");
  }
  return exit_code;
}

}  // namespace

Command events_command() {
  using Kind = Parameter::Kind;
  std::vector<Parameter> parameters = EventFilter::parameters();
  parameters.insert(
      parameters.begin(),
      {{Kind::kFlag, "--summary", "One row for each signature, most frequent first, with its tolerate entry"},
       {Kind::kFlag, "--json", "Print one JSON object a line; with --summary, an array"}});
  parameters.insert(
      parameters.end(),
      {{Kind::kFlag, "--relay", "Windows: only pass waiting events to the Application log"},
       {Kind::kValue, "--relay-for", "Windows: keep doing so until this process has ended", "PID"},
       {Kind::kOperands, "FILE", "Logs to read, in place of the usual ones; - is standard input"}});
  return {
      .name = "events",
      .summary = "Show past violations, fallbacks and refusals",
      .parameters = parameters,
      .run = show_events,
  };
}

}  // namespace secheap
