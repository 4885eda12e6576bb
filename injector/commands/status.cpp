#include <fmt/format.h>

#include <map>

#include "commands/commands.h"
#include "common/json.h"
#include "common/records.h"
#include "common/terminal.h"
#include "config/table.h"
#include "os/platform.h"

namespace secheap {
namespace {

const char* explain(Reason reason) {
  switch (reason) {
    case Reason::kPrivateAllocator:
      return "the program has its own allocator, and SecHeap covers only what uses the system's heap";
    case Reason::kLateAttach:
      return "blocks from before the attach have the quarantine only";
    case Reason::kFallback:
      return "weaker settings are in force than were asked for; 'secheap events' gives the cause";
    default:
      return "the process runs unprotected; 'secheap events' gives the cause";
  }
}

std::string_view state_of(Reason reason) {
  if (reason == Reason::kNone) return "protected";
  return is_refusal(reason) ? "refused" : "partial";
}

Json to_json(const ProcessStatus& status) {
  const std::string_view engine = os::kIsWindows ? name_of(status.engine) : "preload";
  Json fields = {
      {"pid", status.process.key.pid},
      {"parent_pid", status.process.parent_pid},
      {"image", status.process.image},
      {"version", status.version},
      {"state", state_of(status.reason)},
      {"reason", status.reason == Reason::kNone ? Json() : Json(name_of(status.reason))},
      {"profile", status.profile ? Json(name_of(*status.profile)) : Json()},
      {"requested_profile", name_of(status.requested_profile)},
      {"on_violation", name_of(status.on_violation)},
      {"engine", status.profile ? Json(engine) : Json()},
      {"allocations", status.allocations},
      {"frees", status.frees},
      {"violations", status.violations},
      {"sweeps", status.sweeps},
      {"longest_pause_ms", static_cast<double>(status.longest_pause) / 1000},
      {"pinned_bytes", status.pinned_bytes},
      {"hint", status.hint.empty() ? Json() : Json(status.hint)},
      {"note", status.note.empty() ? Json() : Json(status.note)},
      {"overrides", status.overrides},
  };
  if (!status.unbounded.empty()) fields["unbounded"] = status.unbounded;
  return fields;
}

std::vector<std::string> to_row(const ProcessStatus& status) {
  std::string state(state_of(status.reason));
  if (status.reason != Reason::kNone) state += " (" + std::string(name_of(status.reason)) + ')';
  std::string profile(status.profile ? name_of(*status.profile) : "-");
  if (status.profile && status.on_violation == OnViolation::kLog) profile += " (audit)";
  if (status.profile && status.on_violation == OnViolation::kRehearse) profile += " (rehearsal)";
  return {std::to_string(status.process.key.pid),
          std::to_string(status.process.parent_pid),
          state,
          profile,
          std::to_string(status.allocations),
          std::to_string(status.frees),
          std::to_string(status.violations),
          status.process.image};
}

std::string_view state_of(const Bystander& other) { return other.is_certain ? "unprotected" : "unknown"; }

// It has every field that a record gives.
Json to_json(const Bystander& other) {
  Json fields = to_json(ProcessStatus{other.process});
  for (const char* name : {"version", "requested_profile", "on_violation"}) fields[name] = nullptr;
  fields["state"] = state_of(other);
  fields["reason"] = other.reason;
  fields["note"] = other.note;
  return fields;
}

std::vector<std::string> to_row(const Bystander& other) {
  return {std::to_string(other.process.key.pid),
          std::to_string(other.process.parent_pid),
          fmt::format("{} ({})", state_of(other), other.reason),
          "-",
          "-",
          "-",
          "-",
          other.process.image};
}

void print_details(uint32_t pid, const ProcessStatus& status) {
  if (!status.overrides.empty()) {
    std::vector<std::string> settings;
    for (const auto& [name, value] : status.overrides.items())
      settings.push_back(name + '=' + printable(value.is_string() ? value.get<std::string>() : value.dump()));
    print(fmt::format("Process {} overrides its profile: {}\n", pid, fmt::join(settings, ", ")));
  }
  if (!status.note.empty()) print(fmt::format("Process {}: {}.\n", pid, printable(status.note)));
  if (!status.hint.empty())
    print(fmt::format("Process {} would be covered better with {}\n", pid, printable(status.hint)));
  if (status.sweeps != 0 || status.profile == Profile::kSweep) {
    print(fmt::format(
        "Process {} has had {} sweeps; the longest pause was {:.1f} ms, and {} bytes are pinned.\n", pid,
        status.sweeps, static_cast<double>(status.longest_pause) / 1000, status.pinned_bytes));
  }
  if (!status.unbounded.empty())
    print(fmt::format("{} has a C runtime without bounds on {}.\n", pid, fmt::join(status.unbounded, ", ")));
}

int show_status(const Arguments& arguments) {
  // A process's own record comes before its parent's word on it, and so wins.
  std::map<uint32_t, ProcessStatus> processes;
  for (const FoundRecord& found : find_records()) {
    if (const auto status = decode(found)) processes.emplace(found.process.key.pid, *status);
  }

  std::set<uint32_t> known;
  for (const auto& [pid, status] : processes) known.insert(pid);
  const auto others = arguments.has("--all") ? find_bystanders(known) : std::vector<Bystander>();

  if (arguments.has("--json")) {
    Json list = Json::array();
    for (const auto& [pid, status] : processes) list.push_back(to_json(status));
    for (const Bystander& other : others) list.push_back(to_json(other));
    print(to_json_text(list, 2));
    return 0;
  }
  Table table{{"PID", "PARENT", "STATE", "PROFILE", "ALLOCATIONS", "FREES", "VIOLATIONS", "IMAGE"}};
  std::set<std::pair<std::string_view, std::string_view>> notes;
  for (const auto& [pid, status] : processes) {
    table.push_back(to_row(status));
    if (status.reason != Reason::kNone) notes.emplace(name_of(status.reason), explain(status.reason));
  }
  for (const Bystander& other : others) {
    table.push_back(to_row(other));
    notes.emplace(other.reason, other.note);
  }
  print(table.size() == 1 ? "No protected processes.\n" : format_table(table));
  if (!notes.empty()) print("\n");
  for (const auto& [reason, note] : notes) print(fmt::format("{}: {}.\n", reason, printable(note)));
  for (const auto& [pid, status] : processes) print_details(pid, status);
  return 0;
}

}  // namespace

Command status_command() {
  return {
      .name = "status",
      .summary = "List protected processes, and their children that refused",
      .parameters = {{Parameter::Kind::kFlag, "--json", "Print a JSON array"},
                     {Parameter::Kind::kFlag, "--all",
                      "Also list the processes that are not protected, and why"}},
      .run = show_status,
  };
}

}  // namespace secheap
