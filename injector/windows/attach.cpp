#include "windows/attach.h"

#include <algorithm>
#include <charconv>

#include "common/platform.h"
#include "common/records.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "config/table.h"
#include "windows/delivery.h"
#include "windows/event_relay.h"

// This header must follow windows.h.
#include <tlhelp32.h>

namespace secheap {
namespace {

using inject::Error;
using inject::same_name;

constexpr char kTarget[] = "PID|NAME";

struct Target {
  DWORD pid;
  std::wstring name;
};

std::vector<Target> all_processes() {
  const Handle snapshot(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
  if (!snapshot) throw_last_error("cannot list the processes");
  std::vector<Target> processes;
  PROCESSENTRY32W entry{.dwSize = sizeof entry};
  for (BOOL more = Process32FirstW(snapshot.get(), &entry); more;
       more = Process32NextW(snapshot.get(), &entry)) {
    if (entry.th32ProcessID != GetCurrentProcessId())
      processes.push_back({entry.th32ProcessID, entry.szExeFile});
  }
  return processes;
}

// Digits are a pid. A name may leave out ".exe", and a path stands for the processes of that one file.
bool matches(const Target& process, const std::string& wanted) {
  if (std::ranges::all_of(wanted, [](char digit) { return digit >= '0' && digit <= '9'; })) {
    DWORD pid = 0;
    return std::from_chars(wanted.data(), wanted.data() + wanted.size(), pid).ec == std::errc{} &&
           pid == process.pid;
  }
  const std::filesystem::path path = to_path(wanted);
  const std::wstring name = path.filename();
  if (!same_name(process.name, name) && !same_name(process.name, name + L".exe")) return false;
  if (!path.has_parent_path()) return true;
  const Handle handle(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, FALSE, process.pid));
  std::error_code ignored;
  return std::filesystem::equivalent(inject::Path::of_process(handle.get()).view(),
                                     path.parent_path() / process.name, ignored);
}

struct Result {
  std::string success;  // Empty after a refusal.
  Refusal refusal = {};
};

// A DLL that came as an import stays loaded even if it could not hook.
Result describe_earlier_arrival(DWORD pid) {
  std::optional<Reason> refused;
  for (const FoundRecord& record : find_records()) {
    const std::optional<ProcessStatus> status = record.process.key.pid == pid ? decode(record) : std::nullopt;
    if (!status) continue;
    if (status->profile) {
      const std::string state(status->on_violation == OnViolation::kAbort ? "protected"
                                                                          : stage_of(status->on_violation));
      return {"already " + state + ", with the profile " + std::string(name_of(*status->profile)) +
              "; nothing changed"};
    }
    refused = status->reason;
  }
  if (refused) return {.refusal = {*refused, "it already has SecHeap's DLL, which could not hook it"}};
  return {"already has SecHeap, which publishes no status; nothing changed"};
}

Result attach_to(const Target& target, const Options& options) {
  const Handle process(OpenProcess(inject::kAttachAccess, FALSE, target.pid));
  if (!process) {
    const bool gone = GetLastError() == ERROR_INVALID_PARAMETER && target.pid != 0;
    if (gone) return {.refusal = refusal_for(Error::kExited)};
    Refusal refusal = refusal_for(Error::kAccessDenied);
    refusal.cause +=
        ": SecHeap enables no privilege, so attach from the process's own account, or give it a rule";
    return {.refusal = refusal};
  }
  // The pid may have passed to another program since the list was made.
  const inject::Path image = inject::Path::of_process(process.get());
  if (!image.view().empty() && !same_name(image.name(), target.name))
    return {.refusal = refusal_for(Error::kExited)};

  Delivery delivery;
  const Error error = delivery.send(process.get(), nullptr, options);
  if (error == Error::kAlreadyLoaded) return describe_earlier_arrival(target.pid);
  if (error != Error::kNone) return {.refusal = refusal_for(error, process.get())};
  const std::optional<Profile> profile = delivery.confirmed();
  if (!profile) return {.refusal = delivery.refusal()};
  std::string line = "attached, with the profile " + std::string(name_of(*profile));
  if (*profile != options.profile) line += ", as it cannot take " + std::string(name_of(options.profile));
  return {line};
}

int attach(const Arguments& arguments) {
  const Options options = options_with_environment(arguments);
  const std::string wanted = arguments.value(kTarget);
  std::vector<Target> targets = all_processes();
  std::erase_if(targets, [&](const Target& process) { return !matches(process, wanted); });
  if (targets.empty()) throw Failure(kExitFailure, "no such process: '" + wanted + "'");

  const EventRelay relay;
  size_t attached = 0;
  for (const Target& target : targets) {
    const std::string label = std::to_string(target.pid) + ' ' + to_utf8(target.name) + ": ";
    const auto [success, refusal] = attach_to(target, options);
    if (success.empty()) {
      complain(label + "not attached: " + refusal.cause);
      if (refusal.cause != describe(Error::kExited)) {
        publish_refusal(target.pid, to_utf8(target.name), refusal.reason, options, refusal.cause);
      }
    } else {
      print(printable(label + success) + '\n');
      ++attached;
    }
  }
  if (attached == 0) return kExitFailure;
  return attached == targets.size() ? 0 : kExitPartial;
}

}  // namespace

Command attach_command() {
  return {
      .name = "attach",
      .summary = "Protect running processes",
      .parameters = {{Parameter::Kind::kOperand, kTarget,
                      "A process id, or the file name or path of a program"}},
      .takes_settings = true,
      .run = attach,
  };
}

}  // namespace secheap
