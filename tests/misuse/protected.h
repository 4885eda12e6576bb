// Runs this folder's programs under SecHeap, and reads their reports.
#pragma once

#include <gmock/gmock.h>

#include <sstream>

#include "os/platform.h"
#include "selftest/misuses.h"
#include "support/files.h"
#include "support/paths.h"
#include "support/process.h"

namespace secheap::test {

inline constexpr uint32_t kFailFast = 0xC0000409;

inline Outcome run_protected(std::string_view options, std::string_view name,
                             const std::vector<std::string>& arguments) {
  static const TempDir logs;
  const std::string log = os::kIsWindows ? (logs / "events").string() : "/dev/null";
  RunOptions setting;
  setting.environment["SECHEAP_OPTIONS"] =
      "system_log=off:publish_status=off:log_path='" + log + "':" + std::string(options);
  std::vector<std::filesystem::path> words;
  if (os::kIsWindows) {
    words = {command(), "run", "--"};
  } else {
    setting.environment["LD_PRELOAD"] = (dist_dir() / "linux/lib/libsecheap.so").string();
  }
  words.push_back(program(name));
  words.insert(words.end(), arguments.begin(), arguments.end());
  Outcome outcome = run(words, setting);
  std::erase(outcome.out, '\r');
  std::erase(outcome.err, '\r');
  return outcome;
}

inline Outcome run_misuse(std::string_view options, std::string_view name, size_t size) {
  return run_protected(options, "misuse", {std::string(name), std::to_string(size)});
}

inline Outcome run_scenario(std::string_view options, const std::vector<std::string>& words) {
  return run_protected(options, "misuse_scenarios", words);
}

// The first line of each report, from its KIND on, by the section that it stands in.
inline std::map<std::string, std::vector<std::string>> reports_by_section(const Outcome& outcome) {
  constexpr std::string_view kPrefix = "secheap: ";
  std::map<std::string, std::vector<std::string>> reports;
  std::istringstream lines(outcome.err);
  std::string section;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("== ")) section = line.substr(3);
    if (line.starts_with(kPrefix)) reports[section].push_back(line.substr(kPrefix.size()));
  }
  return reports;
}

inline std::vector<std::string> reports_in(const Outcome& outcome) { return reports_by_section(outcome)[""]; }

inline testing::Matcher<std::string> is_report(std::string_view kind, const std::string& detail = "") {
  return testing::AllOf(testing::StartsWith(std::string(kind) + " at 0x"), testing::HasSubstr(detail));
}

// The process ended as the contract says, after exactly one report.
inline void expect_stopped(const Outcome& outcome, std::string_view kind, const std::string& detail = "") {
  EXPECT_EQ(outcome.exit_code, os::kIsWindows ? kFailFast : 128U + 6) << outcome.err;
  EXPECT_THAT(reports_in(outcome), testing::ElementsAre(is_report(kind, detail))) << outcome.err;
}

inline void expect_silence(const Outcome& outcome) {
  EXPECT_EQ(outcome.exit_code, 0U);
  EXPECT_EQ(outcome.err, "");
}

}  // namespace secheap::test
