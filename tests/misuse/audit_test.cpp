#include "protected.h"

namespace secheap::test {
namespace {

using testing::ElementsAre;

std::vector<std::string> audit(const std::string& scenario, const std::string& options = "") {
  const Outcome outcome = run_scenario("on_violation=log:sample_rate=0:" + options, {scenario});
  EXPECT_EQ(outcome.exit_code, 0U) << outcome.err;
  return reports_in(outcome);
}

TEST(Audit, ReportsEachDistinctViolationOnceAndCountsAll) {
  EXPECT_THAT(audit("repeat"),
              ElementsAre(is_report("double-free"), is_report("overflow"), is_report("double-free")));
}

TEST(Audit, WipesNothingAndResumesAReadOfAFreedHugeBlock) {
  EXPECT_THAT(audit("read-freed"), ElementsAre(is_report("use-after-free", "noticed at access")));
  EXPECT_THAT(audit("read-freed", "profile=compat"), ElementsAre());
}

TEST(Audit, KeepsTheContentsInAReallocOfAFreedBlock) {
  EXPECT_THAT(audit("realloc-freed"), ElementsAre(is_report("double-free", "noticed at realloc")));
}

TEST(Audit, ResumesAWriteToAGuardPage) {
  EXPECT_THAT(audit("run-into-guard"), ElementsAre(is_report("overflow", "noticed at access")));
}

TEST(Audit, LeaksSuspectBlocksOnlyUpToACap) {
  EXPECT_THAT(audit("leak"), ElementsAre(is_report("overflow")));
}

}  // namespace
}  // namespace secheap::test
