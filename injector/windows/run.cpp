#include "common/failure.h"
#include "common/platform.h"
#include "common/terminal.h"
#include "windows/command_line.h"
#include "windows/event_relay.h"
#include "windows/launch.h"
#include "windows/win32.h"

namespace secheap {
namespace {

std::wstring search(const std::wstring& name) {
  std::wstring path(SearchPathW(nullptr, name.c_str(), nullptr, 0, nullptr, nullptr), L'\0');
  if (path.empty()) return path;
  path.resize(
      SearchPathW(nullptr, name.c_str(), nullptr, static_cast<DWORD>(path.size()), path.data(), nullptr));
  return path;
}

// Left to search by itself, CreateProcess takes "python3.11" for a whole file name, and guesses where a name
// with spaces ends.
std::wstring find_program(const std::filesystem::path& name) {
  const std::wstring exact = std::filesystem::path(name).make_preferred();
  std::wstring found = name.has_extension() ? search(exact) : L"";
  if (found.empty() && !name.empty()) found = search(exact + L".exe");
  if (found.empty() && name.has_parent_path()) found = search(exact);
  if (found.empty()) throw Failure(kExitNotFound, "cannot run '" + to_text(name) + "': no such program");
  if (std::error_code ignored; std::filesystem::is_directory(found, ignored)) {
    throw Failure(kExitCannotRun, "cannot run '" + to_text(name) + "': it is a folder");
  }
  return found;
}

}  // namespace

int run_protected(const std::vector<std::string>& program, const Options& options) {
  // Each program splits its command line in its own way, so it gets the user's text as it was typed.
  const std::wstring line = GetCommandLineW();
  const std::vector<Word> words = split_command_line(line);
  const Word& name = words.at(words.size() - program.size());
  const std::wstring image = find_program(name.text);
  const EventRelay relay;
  return launch({
      .image = image,
      .command_line = line.substr(name.offset),
      .options = options,
      .on_refusal =
          [&](DWORD pid, const Refusal& refusal) {
            complain("'" + program[0] + "' runs unprotected: " + refusal.cause);
            publish_refusal(pid, to_utf8(image), refusal.reason, options, refusal.cause);
          },
  });
}

}  // namespace secheap
