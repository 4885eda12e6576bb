#include <fmt/format.h>

#include <map>
#include <set>

#include "command.h"
#include "common/json.h"
#include "common/records.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/options.h"
#include "os/platform.h"

namespace secheap {
namespace {

constexpr char kTargets[] = "NAME|PID";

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

bool only_reports(const ProcessStatus& status) {
  return status.profile && status.on_violation != OnViolation::kAbort;
}

// A late attach counts, as it does for `attach`: every new block has all that was asked for.
bool is_protected(const ProcessStatus& status) {
  return !only_reports(status) && (status.reason == Reason::kNone || status.reason == Reason::kLateAttach);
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
  if (only_reports(status))
    state = std::string(stage_of(status.on_violation)) + (status.reason == Reason::kNone ? "" : ", " + state);
  return {std::to_string(status.process.key.pid),
          std::to_string(status.process.parent_pid),
          state,
          std::string(status.profile ? name_of(*status.profile) : "-"),
          std::to_string(status.allocations),
          std::to_string(status.frees),
          std::to_string(status.violations),
          status.process.image};
}

std::string_view state_of(const UnprotectedProcess& other) {
  return other.is_certain ? "unprotected" : "unknown";
}

// The object has every field that a record gives.
Json to_json(const UnprotectedProcess& other) {
  Json fields = to_json(ProcessStatus{other.process});
  for (const char* name : {"version", "requested_profile", "on_violation"}) fields[name] = nullptr;
  fields["state"] = state_of(other);
  fields["reason"] = other.reason;
  fields["note"] = other.note;
  return fields;
}

std::vector<std::string> to_row(const UnprotectedProcess& other) {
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
      settings.push_back(name + '=' + printable(value_text(value)));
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

using Processes = std::map<uint32_t, ProcessStatus>;

void print_json(const Processes& processes, const std::vector<UnprotectedProcess>& others) {
  Json list = Json::array();
  for (const auto& [pid, status] : processes) list.push_back(to_json(status));
  for (const UnprotectedProcess& other : others) list.push_back(to_json(other));
  print(to_json_text(list, 2));
}

void print_table(const Processes& processes, const std::vector<UnprotectedProcess>& others) {
  Table table{{"PID", "PARENT", "STATE", "PROFILE", "ALLOCATIONS", "FREES", "VIOLATIONS", "IMAGE"}};
  std::set<std::pair<std::string_view, std::string_view>> notes;
  for (const auto& [pid, status] : processes) {
    table.push_back(to_row(status));
    if (status.reason != Reason::kNone) notes.emplace(name_of(status.reason), explain(status.reason));
    if (only_reports(status))
      notes.emplace(stage_of(status.on_violation), "violations are reported, but none stops the program");
  }
  for (const UnprotectedProcess& other : others) {
    table.push_back(to_row(other));
    notes.emplace(other.reason, other.note);
  }
  print(table.size() == 1 ? "No protected processes.\n" : format_table(table));
  if (!notes.empty()) print("\n");
  for (const auto& [reason, note] : notes) print(fmt::format("{}: {}.\n", reason, printable(note)));
  for (const auto& [pid, status] : processes) print_details(pid, status);
}

int show_status(const Arguments& arguments) {
  const std::vector<std::string> targets = arguments.values(kTargets);
  const auto is_pid = [](const std::string& text) {
    return text.find_first_not_of("0123456789") == std::string::npos;
  };
  std::set<std::string> missing(targets.begin(), targets.end());
  const auto is_wanted = [&](const LiveProcess& process) {
    bool is_meant = targets.empty();
    for (const std::string& target : targets) {
      if (is_pid(target) ? target != std::to_string(process.key.pid) : !is_named(process, target)) continue;
      missing.erase(target);
      is_meant = true;
    }
    return is_meant;
  };

  // A process's own record comes before its parent's word on it, and so wins.
  Processes processes;
  for (const FoundRecord& found : find_records()) {
    if (const auto status = decode(found); status && is_wanted(found.process))
      processes.emplace(found.process.key.pid, *status);
  }
  for (auto& [pid, status] : processes) look_for_private_allocator(status);
  std::vector<UnprotectedProcess> others;
  if (arguments.has("--all") || !targets.empty()) {
    others = find_unprotected([&](const LiveProcess& process) {
      return !processes.contains(process.key.pid) && is_wanted(process);
    });
  }

  if (arguments.has("--json")) {
    print_json(processes, others);
  } else if (targets.empty() || !processes.empty() || !others.empty()) {
    print_table(processes, others);
  }
  for (const std::string& target : missing)
    complain(fmt::format("no running program has the {} '{}'", is_pid(target) ? "pid" : "name", target));
  bool is_well = missing.empty() && others.empty();
  for (const auto& [pid, status] : processes) is_well = is_well && is_protected(status);
  return is_well || targets.empty() ? 0 : kExitFailure;
}

}  // namespace

Command status_command() {
  using enum Parameter::Kind;
  return {
      .name = "status",
      .summary = "List protected processes, and their children that refused",
      .parameters = {{kFlag, "--json", "Print a JSON array"},
                     {kFlag, "--all", "Also list the processes that are not protected, and why"},
                     {kOperands, kTargets, "Show only these processes, and exit 1 unless all run protected"}},
      .run = show_status,
  };
}

}  // namespace secheap
