// What only Linux has, and what takes too many processes for Wine.
#include <set>

#include "boundaries.h"
#include "protected.h"

namespace secheap::test {
namespace {

// Audit mode leaves the fast paths out, so here each size gets a process.
void expect_stopped_at_every_boundary(const char* name, const std::string& options = "") {
  for (const size_t size : boundary_sizes()) {
    SCOPED_TRACE(size);
    expect_stopped(run_misuse(options, name, size), selftest::find_misuse(name)->kind,
                   "block size " + std::to_string(size) + ",");
  }
}

TEST(EveryBoundary, DoubleFree) { expect_stopped_at_every_boundary("double-free-interleaved"); }
TEST(EveryBoundary, Overflow) { expect_stopped_at_every_boundary("overflow-by-nul"); }
TEST(EveryBoundary, OverflowUnderFast) {
  expect_stopped_at_every_boundary("overflow-by-one", "profile=fast");
}
TEST(EveryBoundary, OverflowUnderStrict) {
  expect_stopped_at_every_boundary("overflow-by-one", "profile=strict");
}
TEST(EveryBoundary, Underflow) { expect_stopped_at_every_boundary("underflow-by-one"); }
TEST(EveryBoundary, WriteAfterFree) { expect_stopped_at_every_boundary("write-after-free"); }

TEST(EveryBoundary, TwinsPass) {
  std::vector<std::string> words{"--twins"};
  for (const size_t size : boundary_sizes()) words.push_back(std::to_string(size));
  expect_silence(run_protected("", "misuse", words));
}

TEST(NeighbourChecks, ReachTheLargestSlot) {
  for (const char* options : {"profile=balanced", "profile=strict"}) {
    expect_stopped(run_misuse(options, "overflow-never-freed", heap::kLargestSlotRequest), "overflow",
                   "noticed at a neighbour's free");
  }
}

TEST(GuardPages, StopALongOverflowWithEitherMechanism) {
  for (const char* options : {"guard_method=light", "guard_method=mprotect", "guard_percent=0",
                              "profile=strict:guard_method=mprotect"}) {
    for (const size_t size : selftest::kSizes) {
      SCOPED_TRACE(testing::Message() << options << ' ' << size);
      expect_stopped(run_misuse(options, "long-overflow", size), "overflow", "noticed at access");
    }
  }
}

TEST(DoubleFree, KeepsItsNameAfterTheMemoryHasBeenCutUpOrUnmapped) {
  for (const char* size : {"100", "70000", "300000", "2000000"})
    expect_stopped(run_scenario("", {"free-long-gone", size, "2000"}), "double-free", size);
  expect_stopped(run_scenario("profile=compat", {"free-long-gone", "40000000", "40"}), "double-free");
}

TEST(Compat, FreesALiveBlockThatLooksLikeACachedOne) {
  expect_silence(run_scenario("profile=compat", {"keep-glibcs-mark"}));
}

TEST(Fork, GivesEachChildItsOwnPlacement) {
  std::istringstream lines(run_scenario("", {"fork-children"}).out);
  const std::set<std::string> addresses{std::istream_iterator<std::string>(lines), {}};
  EXPECT_GT(addresses.size(), 20U);
}

TEST(SizedDelete, IsCheckedOnlyOnRequest) {
  expect_silence(run_scenario("", {"pair-up", "new", "48"}));
  expect_silence(run_scenario("check_sized_delete=on", {"pair-up", "new", "40"}));
  for (const char* size : {"39", "41"})
    expect_stopped(run_scenario("check_sized_delete=on", {"pair-up", "new", size}), "size-mismatch");
}

TEST(MismatchedFrees, AreSkippedWhenTolerated) {
  const std::string options =
      "check_sized_delete=on:check_family=on:tolerate=size-mismatch@misuse_scenarios,wrong-heap@misuse_"
      "scenarios";
  for (const auto& [how, kind] : {std::pair{"39", "size-mismatch"}, {"free", "wrong-heap"}}) {
    const Outcome outcome = run_scenario(options, {"pair-up", "new", how, "skipped"});
    EXPECT_EQ(outcome.exit_code, 0U) << outcome.err;
    EXPECT_THAT(reports_in(outcome), testing::ElementsAre(is_report(kind)));
  }
}

TEST(Families, AreCheckedOnlyOnRequest) {
  const std::map<std::string, std::string> pairs{
      {"malloc", "free"}, {"new", "delete"}, {"new[]", "delete[]"}};
  for (const auto& [from, proper] : pairs) {
    for (const auto& [other, to] : pairs) {
      SCOPED_TRACE(testing::Message() << from << ' ' << to);
      expect_silence(run_scenario("", {"pair-up", from, to}));
      const Outcome checked = run_scenario("check_family=on", {"pair-up", from, to});
      if (to == proper) {
        expect_silence(checked);
      } else {
        expect_stopped(checked, "wrong-heap");
      }
    }
  }
}

}  // namespace
}  // namespace secheap::test
