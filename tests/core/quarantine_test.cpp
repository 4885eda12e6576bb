#include <algorithm>
#include <set>

#include "core_test.h"
#include "quarantine/quarantine.h"

namespace secheap::test {
namespace {

struct Numbered {
  size_t number;
  size_t bytes;

  [[nodiscard]] size_t charge() const { return bytes; }
};

struct Release {
  size_t held_before;
  size_t newest;
  size_t bytes = 0;
  std::vector<size_t> leavers;
};

constexpr ThresholdRange kRange{20'000, 60'000};
constexpr size_t kLargestOrdinary = 200;

class Quarantines : public CoreTest {
 protected:
  // Frees `count` blocks, of which every `giant_period`th outweighs the whole range.
  static std::vector<Release> simulate(uint32_t seed, size_t count, size_t giant_period = SIZE_MAX) {
    Random random = seeded(seed);
    Quarantine<Numbered> quarantine;
    quarantine.release(random, kRange, [](const Numbered&) { FAIL(); });
    std::vector<Release> releases;
    std::vector<int> times_left(count);
    for (size_t number = 0; number < count; ++number) {
      const size_t bytes =
          (number + 1) % giant_period == 0 ? 10 * kRange.high : 1 + number % kLargestOrdinary;
      EXPECT_TRUE(quarantine.make_room());
      quarantine.add({number, bytes}, bytes);
      if (!quarantine.is_due()) continue;
      Release& release = releases.emplace_back(Release{quarantine.held(), number});
      quarantine.release(random, kRange, [&](const Numbered& leaver) {
        release.bytes += leaver.bytes;
        release.leavers.push_back(leaver.number);
        ++times_left[leaver.number];
      });
      EXPECT_EQ(quarantine.held(), release.held_before - release.bytes);
    }
    quarantine.drain([&](const Numbered& leaver) { ++times_left[leaver.number]; });
    EXPECT_EQ(static_cast<size_t>(std::ranges::count(times_left, 1)), count);
    return releases;
  }
};

TEST_F(Quarantines, StartAReleaseAtAThresholdThatIsRedrawnFromTheRange) {
  std::set<size_t> tenths;
  for (const Release& release : simulate(1, 60'000)) {
    ASSERT_GE(release.held_before, kRange.low);
    ASSERT_LE(release.held_before, kRange.high + kLargestOrdinary);
    tenths.insert((release.held_before - kRange.low) * 10 /
                  (kRange.high - kRange.low + kLargestOrdinary + 1));
  }
  EXPECT_EQ(tenths.size(), 10U);
}

TEST_F(Quarantines, ReleaseAtMostHalfAndNeverTheNewest) {
  for (const Release& release : simulate(2, 60'000)) {
    ASSERT_FALSE(release.leavers.empty());
    ASSERT_LE(release.bytes, release.held_before / 2);
    // At least kRange.low / kLargestOrdinary blocks are held, and three eighths of them stay.
    ASSERT_GE(release.newest - std::ranges::max(release.leavers), 37U);
  }
}

TEST_F(Quarantines, ChooseAmongTheOlderBlocksAtRandom) {
  const std::vector<size_t> first = simulate(3, 1000).at(0).leavers;
  EXPECT_GT(first.back() - first.front(), first.size());
  EXPECT_EQ(simulate(3, 1000).at(0).leavers, first);
  EXPECT_NE(simulate(4, 1000).at(0).leavers, first);
}

TEST_F(Quarantines, LetAGiantGoInTheEndButKeepTheTwoNewest) {
  for (const Release& release : simulate(5, 2000, 1)) {
    ASSERT_LE(release.held_before, 12 * 10 * kRange.high);
    for (const size_t leaver : release.leavers) ASSERT_GE(release.newest - leaver, 2U);
  }
}

class MergeRule : public CoreTest {
 protected:
  static constexpr size_t kBlockSize = 2000;
  static constexpr size_t kCount = 64;

  // Holds blocks that lie `gap` apart, and gives the numbers of those that leave at each of some releases.
  static std::vector<std::set<size_t>> departures(size_t gap, bool merges, bool has_free_neighbour) {
    constexpr uintptr_t kBase = 0x10000;
    Random random = seeded(6);
    MergingQuarantine quarantine;
    std::vector<std::set<size_t>> left(1);
    const auto release = [&] {
      quarantine.release(
          random, kRange, merges, [=](const HeldBlock&) { return has_free_neighbour; },
          [&](const HeldBlock& block) {
            left.back().insert((address_of(block.start) - kBase) / (kBlockSize + gap));
          });
    };
    release();
    for (size_t number = 0; number < kCount; ++number) {
      EXPECT_TRUE(quarantine.make_room());
      quarantine.add({pointer_to(kBase + number * (kBlockSize + gap)), kBlockSize, 0, 0, 0});
    }
    for (size_t round = 0; round <= MergingQuarantine::kLongestWait; ++round, left.emplace_back()) release();
    quarantine.drain([](const HeldBlock&) {});
    return left;
  }
};

TEST_F(MergeRule, LetsABlockLeaveOnlyTogetherWithANeighbour) {
  const std::set<size_t> left = departures(16, true, false)[0];
  EXPECT_FALSE(left.empty());
  for (const size_t number : left) EXPECT_TRUE(left.contains(number - 1) || left.contains(number + 1));
  EXPECT_LT(left.size(), departures(16, false, false)[0].size());
}

TEST_F(MergeRule, HoldsALoneBlockForABoundedTime) {
  const auto left = departures(64, true, false);
  for (size_t round = 0; round < MergingQuarantine::kLongestWait; ++round) EXPECT_TRUE(left[round].empty());
  EXPECT_FALSE(left[MergingQuarantine::kLongestWait].empty());
  EXPECT_EQ(left[MergingQuarantine::kLongestWait], departures(64, false, false)[0]);
}

TEST_F(MergeRule, DoesNotHoldABlockThatHasAFreeNeighbour) {
  EXPECT_EQ(departures(64, true, true), departures(64, false, false));
}

}  // namespace
}  // namespace secheap::test
