// Runs the programs of this folder under the hook.
#pragma once

#include <gmock/gmock.h>

#include <string>
#include <vector>

#include "support/files.h"
#include "support/paths.h"
#include "support/process.h"

namespace secheap::test {

using Words = std::vector<std::string>;

// `settings` are KEY=VALUE pairs. Events go to a file that is then removed.
inline Outcome run_protected(const Words& settings, const std::string& name, const Words& arguments = {},
                             const std::filesystem::path& launcher = command()) {
  const TempDir logs;
  std::vector<std::filesystem::path> line = {launcher, "run", "--set", "system_log=off", "--set"};
  line.emplace_back(L"log_path=" + (logs / "events").wstring());
  for (const std::string& setting : settings) line.insert(line.end(), {"--set", setting});
  line.insert(line.end(), {"--", program(name)});
  line.insert(line.end(), arguments.begin(), arguments.end());
  return run(line);
}

inline Outcome run_scenario(const Words& settings, const Words& arguments) {
  return run_protected(settings, "hook_scenarios", arguments);
}

// For scenarios that load the hook themselves, or do without.
inline Outcome run_plainly(const Words& arguments, const Words& settings = {}) {
  const TempDir logs;
  std::string options = "system_log=off:log_path='" + (logs / "events").string() + "'";
  for (const std::string& setting : settings) options += ':' + setting;
  std::vector<std::filesystem::path> line = {program("hook_scenarios")};
  line.insert(line.end(), arguments.begin(), arguments.end());
  return run(line, {.environment = {{"SECHEAP_OPTIONS", options}}});
}

// Where the hook need not be there from the start. It saves starting the launcher and its helper.
inline Outcome run_loaded(const Words& settings, Words arguments) {
  arguments.emplace_back("--load-hook");
  return run_plainly(arguments, settings);
}

inline void PrintTo(const Outcome& outcome, std::ostream* out) {
  *out << "exit code " << outcome.exit_code << "\n" << outcome.out << outcome.err;
}

MATCHER(EndsQuietly, "") {
  *result_listener << "with " << arg.err.size() << " bytes of errors";
  return arg.exit_code == 0 && arg.err.empty();
}

MATCHER_P(IsStoppedAs, kind, "") {
  constexpr uint32_t kFailFast = 0xC0000409;
  *result_listener << (arg.exit_code == kFailFast ? "which is" : "which is not") << " a fail-fast";
  return arg.exit_code == kFailFast && arg.err.starts_with(std::string("secheap: ") + kind + " ");
}

}  // namespace secheap::test
