#include <algorithm>

#include "protected.h"

// One 64-bit command serves both Windows targets.
#if !defined(_WIN32) || defined(_WIN64)
namespace secheap::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// The cells of the table's row for a misuse.
std::vector<std::string> row_of(const std::string& table, const std::string& name) {
  const size_t start = table.find('\n' + name + ' ') + 1;
  std::istringstream line(table.substr(start, table.find('\n', start) - start));
  return {std::istream_iterator<std::string>(line), {}};
}

TEST(Selftest, ShowsWhatAProfileStopsWhateverTheEnvironmentSays) {
  const Outcome outcome = run({command(), "selftest", "--profile", "fast", "--size", "64"},
                              {.environment = {{"SECHEAP_OPTIONS", "canaries=off"}}});
  expect_silence(outcome);
  EXPECT_THAT(row_of(outcome.out, "overflow-by-nul"),
              testing::ElementsAre("overflow-by-nul", "overflow", "stopped"));
  EXPECT_THAT(row_of(outcome.out, "copy-over-read"),
              testing::ElementsAre("copy-over-read", "over-read", "-"));
}

#ifndef _WIN32
TEST(Selftest, PassesForEveryProfile) {
  const Outcome outcome = run({command(), "selftest"});
  expect_silence(outcome);
  EXPECT_THAT(outcome.out, testing::ContainsRegex("compat +fast +balanced +strict"));
}

TEST(Selftest, FailsWhereTheLibraryIsMissingOrDoesNothing) {
  const TempDir copy;
  fs::create_directories(copy / "bin");
  fs::create_directories(copy / "lib");
  fs::copy(command(), copy / "bin");
  const std::vector<fs::path> words{copy / "bin/secheap", "selftest", "--profile", "fast", "--size", "64"};
  const Outcome missing = run(words);
  EXPECT_EQ(missing.exit_code, 1U);
  EXPECT_THAT(missing.err,
              testing::MatchesRegex("secheap: cannot protect a child: [^\n]*libsecheap[^\n]*\n"));

  fs::copy(bin_dir() / "libmisuse_idle.so", copy / "lib/libsecheap.so");
  const Outcome idle = run(words);
  EXPECT_EQ(idle.exit_code, 1U);
  EXPECT_THAT(row_of(idle.out, "overflow-by-nul"), testing::Contains("FAILED"));
  EXPECT_THAT(idle.err, HasSubstr("secheap: fast did not stop overflow-by-nul on a block of 64 bytes"));
}

TEST(Selftest, NamesABadArgument) {
  for (const char* flag : {"--profile", "--size", "--perform"}) {
    const Outcome outcome = run({command(), "selftest", flag, "12x"});
    EXPECT_EQ(outcome.exit_code, 2U);
    EXPECT_THAT(outcome.err, HasSubstr("'12x'"));
  }
}
#endif

}  // namespace
}  // namespace secheap::test
#endif
