#include <algorithm>

#include "protected.h"

namespace secheap::test {
namespace {

using testing::Contains;
using testing::Each;

// The scenario itself sees that each bad call is counted at once, and that no good one is.
void expect_bounded(const std::string& library, long forms) {
  const Outcome outcome = run_scenario("on_violation=log:sample_rate=0", {"copies", library});
  ASSERT_EQ(outcome.exit_code, 0U) << outcome.err;
  EXPECT_GE(std::ranges::count(outcome.out, '\n'), forms) << outcome.out;
  auto reports = reports_by_section(outcome);
  EXPECT_THAT(reports["exact"], testing::IsEmpty());
  EXPECT_THAT(reports["edges"], Each(Not(testing::HasSubstr("noticed at copy"))));
  for (const auto& [section, kind] :
       {std::pair{"overflow", "overflow"}, {"over-read", "over-read"}, {"freed", "use-after-free"}}) {
    EXPECT_THAT(reports[section], Each(is_report(kind))) << section;
    EXPECT_THAT(reports[section], Contains(is_report(kind, "noticed at copy"))) << section;
  }
}

TEST(Copies, AreBoundedInEveryForm) { expect_bounded("", os::kIsWindows ? 19 : 40); }

#ifdef _WIN64
TEST(Copies, AreBoundedInMicrosoftsRuntime) {
  expect_bounded((windows_programs_dir() / "ucrtbase.dll").string(), 21);
}
#endif

TEST(Copies, AreNotCountedWithTheirOptionOff) {
  EXPECT_THAT(run_scenario("on_violation=log:bound_writes=off", {"copies"}).err,
              testing::EndsWith("== overflow\nfailed: memcpy of 2 bytes was misjudged\n"));
}

TEST(Echo, IsStoppedEveryTimeBeforeAByteLeaves) {
  for (int run = 0; run < (os::kIsWindows ? 2 : 1000) && !HasFailure(); ++run) {
    const Outcome outcome = run_protected("", "misuse_echo", {"hello", std::to_string(6 + 65 * run)});
    expect_stopped(outcome, "over-read", "block size 5, offset 5, noticed at copy");
    EXPECT_EQ(outcome.out, "");
  }
  EXPECT_EQ(run_protected("", "misuse_echo", {"hello", "5"}).out, "hello");
  EXPECT_EQ(run_protected("bound_reads=off", "misuse_echo", {"hello", "6"}).out.size(), 6U);
}

}  // namespace
}  // namespace secheap::test
