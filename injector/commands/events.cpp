#include <algorithm>

#include "commands/commands.h"
#include "common/event_lines.h"
#include "common/event_relay.h"
#include "common/platform.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "common/text_file.h"
#include "report/event.h"

namespace secheap {
namespace {

namespace fs = std::filesystem;

struct Entry {
  std::string time;
  std::vector<std::string> cells;  // A table's row, or one line of JSON.
};

// With log_path set, that log alone. Each log's older part comes first.
std::vector<fs::path> usual_files() {
  const Options options = options_with_environment({});
  os::find_logs(options.log_path);
  std::vector<fs::path> files;
  for (const os::Log log : os::kLogs) {
    Text<os::kPathCapacity> path;
    os::write_log_path(path, log);
    if (path.size() == 0 || (options.log_path[0] != '\0' && log != os::Log::kChosen)) continue;
    for (const std::string_view suffix : {os::kOlderLogSuffix, std::string_view()}) {
      const fs::path file = to_path(std::string(path.view()).append(suffix));
      if (std::error_code unseen; is_regular_file(file, unseen)) files.push_back(file);
    }
  }
  return files;
}

std::string detail_of(const Json& event) {
  std::string detail = text_of(event, "reason");
  if (const std::string size = text_of(event, "size"); !size.empty()) {
    detail = "size " + size + ", offset " + text_of(event, "offset");
  }
  const std::string note = text_of(event, "note");
  return detail.empty() || note.empty() ? detail + note : detail + ": " + note;
}

std::vector<std::string> to_row(const Json& event) {
  std::vector<std::string> row;
  for (const char* name : {"time", "pid", "action", "kind", "signature", "image"}) {
    row.push_back(text_of(event, name));
  }
  row.push_back(detail_of(event));
  return row;
}

void read_events(const fs::path& file, bool as_json, std::vector<Entry>& entries) {
  size_t damaged = 0;
  size_t newer = 0;
  for_each_line(read_text_file(file, kMaxEventsMib), [&](std::string_view line) {
    const Json event = parse_event(line);
    if (event.is_null()) {
      ++damaged;
    } else if (event["format"] > kEventFormat) {
      ++newer;
    } else {
      entries.push_back({text_of(event, "time"), as_json ? std::vector{to_json_text(event)} : to_row(event)});
    }
  });
  const std::string start = "warning: '" + to_text(file) + "': skipped ";
  if (damaged != 0) complain(start + std::to_string(damaged) + " cut or damaged line(s)");
  if (newer != 0) complain(start + std::to_string(newer) + " event(s) whose format needs a newer SecHeap");
}

int show_events(const Arguments& arguments) {
  relay_events();
  if (arguments.has("--relay")) return 0;

  std::vector<fs::path> files;
  for (const std::string& file : arguments.values("FILE")) files.push_back(to_path(file));
  if (files.empty()) files = usual_files();
  const bool as_json = arguments.has("--json");
  std::vector<Entry> entries;
  int exit_code = 0;
  for (const fs::path& file : files) {
    try {
      read_events(file, as_json, entries);
    } catch (const std::runtime_error& error) {
      complain(error.what());
      exit_code = kExitFailure;
    }
  }
  std::ranges::stable_sort(entries, {}, &Entry::time);

  if (as_json) {
    for (const Entry& entry : entries) print(entry.cells[0]);
  } else if (!entries.empty()) {
    Table table{{"TIME", "PID", "ACTION", "KIND", "SIGNATURE", "IMAGE", "DETAIL"}};
    for (Entry& entry : entries) table.push_back(std::move(entry.cells));
    print(format_table(table));
  } else if (exit_code == 0) {
    print("No events.\n");
  }
  return exit_code;
}

}  // namespace

Command events_command() {
  return {
      .name = "events",
      .summary = "Show past violations, fallbacks and refusals",
      .parameters = {{Parameter::Kind::kFlag, "--json", "Print one JSON object a line"},
                     {Parameter::Kind::kFlag, "--relay",
                      "Windows: only pass waiting events to the Application log"},
                     {Parameter::Kind::kOperands, "FILE", "Logs to read, in place of this user's"}},
      .run = show_events,
  };
}

}  // namespace secheap
