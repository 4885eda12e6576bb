// What a rule's Debugger value starts: STUB "FULL PATH", to which Windows adds the original command line. It
// is built twice, with and without a console. Whatever is wrong on SecHeap's side, the program still starts.
#include "command.h"
#include "common/settings.h"
#include "common/terminal.h"
#include "report/event.h"
#include "rules/windows/database.h"
#include "windows/command_line.h"
#include "windows/launch.h"
#include "windows/win32.h"

namespace secheap {
namespace {

Launch read_command_line() {
  const std::wstring line = GetCommandLineW();
  const std::vector<Word> words = split_command_line(line);
  if (words.size() < 2) throw Failure(kExitOwnFailure, "Windows starts this stub for 'secheap auto' rules");
  return {
      .image = words[1].text,
      .command_line = line.substr(words[words.size() > 2 ? 2 : 1].offset),
      .is_stub = true,
  };
}

// Sets the options or the refusal, or neither for an excluded program. Returns the options that say where
// events go.
Options apply_rule(Launch& start) {
  Options options = options_for(Profile::kBalanced);
  try {
    const std::optional<rules::Rule> rule = rules::find_rule(start.image);
    if (!rule) throw std::runtime_error("its rule is missing from HKLM\\Software\\SecHeap");
    const EffectiveRule effective = under_policy(rule->options);
    options = effective.options;
    if (rules::is_disabled()) throw std::runtime_error("SecHeap is disabled by policy");
    if (rules::is_excluded_by_policy(start.image)) return options;
    log_invalid_settings(effective, to_utf8(start.image));
    start.options = options;
  } catch (const std::exception& error) {
    start.refusal = Refusal{Reason::kBlocked, error.what()};
  }
  return options;
}

int run_stub() {
  Launch start = read_command_line();
  const EventRelay relay;
  const Options options = apply_rule(start);
  const std::string image = to_utf8(start.image);
  // The streams are the program's, so a refusal is told in the event alone.
  start.on_refusal = [&](DWORD pid, const Refusal& refusal) {
    publish_refusal(pid, image, refusal.reason, options, refusal.cause);
  };
  try {
    return launch(start);
  } catch (const Failure& failure) {
    publish_refusal(0, image, Reason::kBlocked, options, failure.what());
    throw;
  }
}

// Someone who clicked on a program has no stream to read. A service's desktop has nobody to close a box.
void tell(const std::string& message) {
  complain(message);
  if (GetFileType(GetStdHandle(STD_ERROR_HANDLE)) != FILE_TYPE_UNKNOWN) return;
  const auto get_station = SECHEAP_LATE_IMPORT(L"user32.dll", GetProcessWindowStation);
  const auto describe = SECHEAP_LATE_IMPORT(L"user32.dll", GetUserObjectInformationW);
  const auto show_box = SECHEAP_LATE_IMPORT(L"user32.dll", MessageBoxW);
  if (get_station == nullptr || describe == nullptr || show_box == nullptr) return;
  USEROBJECTFLAGS station{};
  if (describe(get_station(), UOI_FLAGS, &station, sizeof station, nullptr) &&
      (station.dwFlags & WSF_VISIBLE) != 0)
    show_box(nullptr, to_wide(message).c_str(), L"SecHeap", MB_ICONERROR);
}

}  // namespace
}  // namespace secheap

int main() {
  try {
    return secheap::run_stub();
  } catch (const secheap::Failure& failure) {
    secheap::tell(failure.what());
    return failure.exit_code();
  } catch (const std::exception& error) {
    secheap::tell(error.what());
    return secheap::kExitOwnFailure;
  }
}
