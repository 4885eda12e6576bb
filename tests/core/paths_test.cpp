// Two heaps get the same calls, one by the fast path and one by the slow path alone.
#include <algorithm>

#include "own_heap.h"

namespace secheap::test {
namespace {

// All that can be seen of a block, but for its place and its secrets.
struct Sight {
  BlockState state;
  size_t size;
  Owner owner;
  bool has_canaries;
  bool has_stack;
  bool is_zero;  // But for a freed block's poison.

  bool operator==(const Sight&) const = default;
};

Sight sight_of(const char* start, size_t size) {
  const Block block = heap::find(start);
  const bool is_live = block.state == BlockState::kLive;
  const Poison poison{block.start, is_live || !poisons_freed_blocks() ? 0 : smaller(size, kPoisonedBytes),
                      poison_for(start, size)};
  return {block.state,
          block.size,
          is_live ? block.owner : Owner{0},
          is_live && heap::Canary(block).is_whole(),
          (is_live ? block.stacks.allocated : block.stacks.freed) != 0,
          poison.is_whole() && is_zero(start + poison.size, size - poison.size)};
}

class HeapPaths : public CoreTest {
 protected:
  struct Pair {
    char* fast = nullptr;
    char* slow = nullptr;
    size_t size = 0;
    Owner owner = 0;
  };

  // A sampled block lies elsewhere, and only one heap would have drawn it.
  static bool is_in_slots(const Pair& pair) {
    return heap::page_map.find(pair.fast)->is_bag() && heap::page_map.find(pair.slow)->is_bag();
  }

  void allocate_both(Pair& pair, uint32_t bits) {
    pair.size = 1 + (bits >> 8) % (bits % 64 == 0 ? 60'000 : bits % 4 == 0 ? 1000 : 126);
    pair.owner = static_cast<Owner>(bits / 64 % 3);
    const bool zeroed = bits % 3 == 0;
    pair.fast = zeroed ? fast_.allocate<true>(pair.size, pair.owner) : fast_.allocate(pair.size, pair.owner);
    pair.slow = slow_.allocate_slowly({.size = pair.size, .owner = pair.owner, .zeroed = zeroed});
    Sight seen = sight_of(pair.fast, pair.size);
    const Sight expected = sight_of(pair.slow, pair.size);
    if (!zeroed && !freed_bytes_must_be_zero()) seen.is_zero = expected.is_zero;
    if (is_in_slots(pair)) {
      ASSERT_EQ(seen, expected);
    }
    ASSERT_TRUE(seen.state == BlockState::kLive && seen.size == pair.size && seen.has_canaries);
    std::memset(pair.fast, 'a', pair.size);
    std::memset(pair.slow, 'a', pair.size);
  }

  void free_both(Pair& pair) {
    const bool is_comparable = is_in_slots(pair);
    fast_.deallocate(pair.fast, pair.owner);
    slow_.deallocate_slowly(pair.slow, pair.owner);
    if (is_comparable) {
      ASSERT_EQ(sight_of(pair.fast, pair.size), sight_of(pair.slow, pair.size));
      ASSERT_EQ(heap::find(pair.fast).state, BlockState::kFreed);
    }
    pair = {};
  }

  heap::Heap& fast_heap_ = make_heap();
  heap::Heap& slow_heap_ = make_heap();
  Caller fast_{fast_heap_};
  Caller slow_{slow_heap_};
};

TEST_F(HeapPaths, AgreeOnEveryCall) {
  constexpr size_t kCalls = 100'000;
  Random random = seeded(7);
  std::vector<Pair> pairs(3000);
  for (size_t call = 1; call <= kCalls && !HasFailure(); ++call) {
    Pair& pair = pairs[random.below(pairs.size())];
    pair.fast == nullptr ? allocate_both(pair, random.next()) : free_both(pair);
    ASSERT_EQ(fast_.cache().live_bytes(), slow_.cache().live_bytes());
    if (call % (kCalls / 4) == 0) fast_heap_.verify(), slow_heap_.verify();
  }
  EXPECT_EQ(slow_.slow_calls(), kCalls);
  EXPECT_LT(fast_.slow_calls(), kCalls / 10);
}

size_t declined = 0;
void decline(void* /*block*/, Owner /*owner*/) { ++declined; }

// The fast path reports nothing itself, so each misuse has to reach the slow one with nothing changed.
TEST_F(HeapPaths, TheFastOneDeclinesEveryMisuse) {
  const auto is_declined = [this](void* pointer, Owner owner) {
    const size_t before = declined;
    heap::deallocate_or<decline>(pointer, owner, &fast_.cache());
    return declined != before;
  };
  for (const size_t size : {1, 30, 126, 127, 3000, 60'000}) {
    fast_.deallocate(fast_.allocate(size));
    fast_.cache().flush();
    char* block = fast_.allocate(size, 1);
    if (!heap::page_map.find(block)->is_bag()) continue;
    EXPECT_TRUE(is_declined(block, 2) && is_declined(block + 1, 1) && is_declined(&declined, 1)) << size;
    for (char* canary : {block - 1, block + size}) {
      *canary ^= 1;
      EXPECT_TRUE(is_declined(block, 1)) << size;
      *canary ^= 1;
    }
    EXPECT_FALSE(is_declined(block, 1)) << size;
    EXPECT_TRUE(is_declined(block, 1)) << size;
  }
  fast_heap_.verify();
}

}  // namespace
}  // namespace secheap::test
