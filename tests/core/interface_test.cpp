// The C interface, and the parts of heap/front/heap.h that it does not reach.
#include <set>

#include "core_test.h"
#include "secheap/secheap.h"

namespace secheap::test {
namespace {

using HeapInterface = CoreTest;

constexpr size_t kOneOfEachKind[] = {0, 24, 20'000, 300'000, 3'000'000};

secheap_stats stats_now() {
  secheap_stats stats{};
  secheap_get_stats(&stats, sizeof stats);
  return stats;
}

TEST_F(HeapInterface, SaysWhoItIs) {
  EXPECT_EQ(secheap_is_active(), 1);
  EXPECT_STREQ(secheap_version(), SECHEAP_VERSION);
}

TEST_F(HeapInterface, CountsCallsAndKnowsExactSizes) {
  for (const size_t size : kOneOfEachKind) {
    const secheap_stats before = stats_now();
    auto* block = static_cast<char*>(secheap_malloc(size));
    ASSERT_NE(block, nullptr);
    EXPECT_EQ(secheap_usable_size(block), size);
    EXPECT_EQ(secheap_usable_size(block + 1), 0U);
    EXPECT_GT(stats_now().mapped_bytes, size);
    secheap_free(block);
    secheap_free(nullptr);
    EXPECT_EQ(secheap_usable_size(block), 0U);
    EXPECT_EQ(stats_now().allocations, before.allocations + 1);
    EXPECT_EQ(stats_now().frees, before.frees + 1);
    EXPECT_EQ(stats_now().violations, 0U);
  }
  EXPECT_EQ(secheap_usable_size(nullptr), 0U);
  EXPECT_EQ(secheap_usable_size(&kOneOfEachKind), 0U);
}

TEST_F(HeapInterface, FillsOlderAndNewerStatistics) {
  secheap_stats pair[2];
  std::memset(pair, 0xFF, sizeof pair);
  secheap_get_stats(pair, offsetof(secheap_stats, violations));
  EXPECT_EQ(pair[0].violations, UINT64_MAX);
  secheap_get_stats(pair, sizeof pair);
  EXPECT_EQ(pair[0].violations | pair[1].allocations | pair[1].mapped_bytes, 0U);
}

TEST_F(HeapInterface, RefusesWhatCannotBeAndLeavesTheBlockWhole) {
  for (const size_t size : kOneOfEachKind) {
    void* block = secheap_malloc(size);
    for (const size_t less : {size_t{0}, size_t{1}, size_t{7}, size_t{4095}, size_t{65'536}, SIZE_MAX / 2}) {
      EXPECT_EQ(secheap_malloc(SIZE_MAX - less), nullptr);
      EXPECT_EQ(secheap_aligned_alloc(kMiB, SIZE_MAX - less), nullptr);
      EXPECT_EQ(secheap_realloc(block, SIZE_MAX - less), nullptr);
      EXPECT_FALSE(heap::resize_in_place(block, SIZE_MAX - less, 0));
    }
    EXPECT_TRUE(heap::is_intact(block));
    EXPECT_EQ(secheap_usable_size(block), size);
    secheap_free(block);
  }
  EXPECT_EQ(secheap_calloc(SIZE_MAX / 2 + 2, 2), nullptr);
  for (const size_t alignment : {size_t{0}, size_t{48}, SIZE_MAX / 2 + 1})
    EXPECT_EQ(secheap_aligned_alloc(alignment, 1), nullptr);
}

TEST_F(HeapInterface, KeepsEveryAlignment) {
  for (size_t alignment = 1; alignment <= 8 * kMiB; alignment *= 2) {
    for (const size_t size : kOneOfEachKind) {
      auto* block = static_cast<char*>(secheap_aligned_alloc(alignment, size));
      ASSERT_NE(block, nullptr);
      EXPECT_EQ(address_of(block) % larger(alignment, kMinAlignment), 0U);
      if (size != 0) block[0] = block[size - 1] = 'x';
      secheap_free(block);
    }
  }
}

// A huge block may take over the pages of an earlier one.
TEST_F(HeapInterface, ZeroesHugeBlocksThatFollowDirtyOnes) {
  for (size_t round = 0; round < 12; ++round) {
    const size_t size = 2 * kMiB + round % 3 * 300'001;
    auto* block = static_cast<char*>(secheap_calloc(1, size));
    ASSERT_TRUE(is_zero(block, size)) << round;
    secheap_free(std::memset(block, 'a', size));
  }
}

TEST_F(HeapInterface, SeesABrokenCanaryWithoutReportingIt) {
  for (const size_t size : kOneOfEachKind) {
    char* block = allocate(size);
    for (char* canary : {block - 1, block + size}) {
      *canary ^= 1;
      EXPECT_FALSE(heap::is_intact(block));
      *canary ^= 1;
      EXPECT_TRUE(heap::is_intact(block));
    }
    release(block);
  }
}

TEST_F(HeapInterface, WalksAndFreesTheBlocksOfOneOwner) {
  constexpr Owner kOwner = 2;
  std::set<char*> own;
  std::vector<char*> others;
  for (int round = 0; round < 20; ++round) {
    for (const size_t size : kOneOfEachKind) {
      own.insert(allocate(size, kOwner));
      others.push_back(allocate(size));
    }
  }
  std::set<char*> walked;
  for (Block block = heap::next_block(kOwner, nullptr); block.state == BlockState::kLive;
       block = heap::next_block(kOwner, block.start)) {
    ASSERT_TRUE(walked.insert(block.start).second);
  }
  EXPECT_EQ(walked, own);
  for (char* block : walked) heap::deallocate(block, kOwner);
  for (const char* block : own) EXPECT_NE(heap::find(block).state, BlockState::kLive);
  for (char* block : others) release(block);
}

}  // namespace
}  // namespace secheap::test
