#include "support/process.h"

#include <gtest/gtest.h>

#include "support/paths.h"

namespace secheap::test {
namespace {

TEST(TestSupport, RunCarriesArgumentsStreamsAndExitCode) {
  const Outcome outcome = run({program("support_probe"), "a b\\", "", "c\\\"d"},
                              {.environment = {{"PROBE", "set"}}, .input = "typed"});
  EXPECT_EQ(outcome.out, "[a b\\][][c\\\"d]typed");
  EXPECT_EQ(outcome.err, "set");
  EXPECT_EQ(outcome.exit_code, 4U);
}

TEST(TestSupport, RunThrowsForAMissingProgram) { EXPECT_THROW(run({program("missing")}), std::system_error); }

}  // namespace
}  // namespace secheap::test
