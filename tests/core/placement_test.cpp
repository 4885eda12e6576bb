// Where blocks land, and when they return. Each test also runs with its defence off, and expects the
// opposite.
#include <algorithm>
#include <map>
#include <utility>

#include "core_test.h"

namespace secheap::test {
namespace {

class HeapPlacement : public CoreTest {
 protected:
  // The addresses of blocks that are allocated `batch` at a time, and then freed.
  static std::vector<uintptr_t> addresses(size_t size, size_t count, size_t batch) {
    std::vector<uintptr_t> all(count);
    uintptr_t* each = all.data();
    for (size_t done = 0; done < count; done += batch) {
      for (size_t i = done; i < done + batch; ++i) each[i] = address_of(allocate(size));
      for (size_t i = done; i < done + batch; ++i) release(pointer_to(each[i]));
    }
    return all;
  }

  // The first fifth of the blocks chooses the guess, and the rest scores it.
  static double chance_of_best_guess(const std::vector<uintptr_t>& blocks) {
    const uintptr_t* each = blocks.data();
    const size_t training = blocks.size() / 5;
    std::map<uintptr_t, int> counts;
    for (size_t i = 1; i < training; ++i) ++counts[each[i] - each[i - 1]];
    const uintptr_t guess =
        std::ranges::max_element(counts, {}, [](auto& entry) { return entry.second; })->first;
    double right = 0;
    for (size_t i = training; i < blocks.size(); ++i) right += each[i] - each[i - 1] == guess ? 1 : 0;
    return right / static_cast<double>(blocks.size() - training);
  }

  static bool any_returns_within(size_t allocations, const std::vector<uintptr_t>& blocks) {
    std::map<uintptr_t, size_t> last_seen;
    for (size_t i = 0; i < blocks.size(); ++i) {
      const auto [entry, is_new] = last_seen.emplace(blocks[i], i);
      if (!is_new && i - std::exchange(entry->second, i) <= allocations) return true;
    }
    return false;
  }
};

// With 9 bits a guess is right at most 1 time in 512. Over 200,000 tries, 1 in 400 lies more than five
// standard deviations above even that.
TEST_F(HeapPlacement, TheDistanceToTheNextBlockIsHardToGuess) {
  const uint32_t bits = active_options().entropy_bits;
  const double limit = bits >= 9 ? 1.0 / 400 : 0.3;
  for (const auto& [size, batch] : {std::pair{16, 250'000}, {200, 1}, {4096, 2000}}) {
    const double chance = chance_of_best_guess(addresses(size, 250'000, batch));
    if (bits != 0) {
      EXPECT_LT(chance, limit) << size;
    } else if (batch > 1) {
      EXPECT_GT(chance, limit) << size;
    }
  }
}

TEST_F(HeapPlacement, AFreedBlockSitsOutTheDelay) {
  const size_t promised = active_options().profile == Profile::kFast ? 8 : 64;
  bool returned = false;
  for (const size_t size : {1, 100, 1000, 4096})
    returned = returned || any_returns_within(promised, addresses(size, 20'000, 1));
  EXPECT_EQ(returned, active_options().reuse_delay == 0);
}

TEST_F(HeapPlacement, LargeFreesDoNotFlushASmallBlock) {
  if (active_options().quarantine == 0) GTEST_SKIP();
  char* small = allocate(48);
  release(small);
  for (const size_t size : {20'000, 300'000, 3'000'000}) addresses(size, 200, 1);
  const std::vector<uintptr_t> later = addresses(48, 20'000, 20'000);
  EXPECT_EQ(std::ranges::count(later, address_of(small)), 0);
}

TEST_F(HeapPlacement, SomeSlotsAreNeverUsed) {
  std::vector<uintptr_t> blocks = addresses(78, 200'000, 200'000);
  std::ranges::sort(blocks);
  std::map<uintptr_t, double> gaps;
  for (size_t i = 1; i < blocks.size(); ++i) ++gaps[blocks[i] - blocks[i - 1]];
  const uint32_t one_in = active_options().over_provision;
  EXPECT_NEAR(gaps[2 * 80] / gaps[80], one_in == 0 ? 0 : 1.0 / one_in, 0.01);
}

}  // namespace
}  // namespace secheap::test
