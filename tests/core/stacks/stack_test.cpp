// Cached rules give the frames that the full unwinder gives.
#include "stack_test.h"

#include <array>
#include <thread>

#include "os/system.h"

namespace secheap::test {

void compare_stacks(void* frames) {
  const Frames expected = unwind_fully();
  for (int round = 0; round < 2; ++round) {
    Frames captured(64);
    captured.resize(os::capture_stack(captured.data(), captured.size()));
    std::erase_if(captured, is_in_program);
    EXPECT_EQ(captured, expected);
  }
  if (frames != nullptr) *static_cast<Frames*>(frames) = expected;
}

void compare_after_reload(const char* first, const char* second) {
  Frames places;
  for (const char* name : {first, second, first, second}) {
    const Library library(name);
    Frames frames;
    library.shapes()->call(compare_stacks, &frames);
    ASSERT_FALSE(frames.empty());
    places.push_back(frames[0]);
  }
  if (places[2] != places[3]) GTEST_SKIP() << "the libraries did not get the same address";
}

namespace {

using Kind = os::FrameRule::Kind;

void compare_all_pairs(const Shape* outers, const Shape* inners) {
  for (const Shape* outer = outers; outer->name != nullptr; ++outer) {
    for (size_t i = 0; inners[i].name != nullptr; ++i) {
      Shape inner = inners[i];
      SCOPED_TRACE(std::string(outer->name) + " calls " + inner.name);
      outer->call([](void* shape) { static_cast<Shape*>(shape)->call(compare_stacks, nullptr); }, &inner);
    }
  }
}

TEST_F(Stacks, MatchForEveryPairOfShapes) {
  const Library optimised("stack_shapes_a");
  const Library unoptimised("stack_shapes_unoptimised");
  for (const Library* outer : {&optimised, &unoptimised}) {
    for (const Library* inner : {&optimised, &unoptimised})
      compare_all_pairs(outer->shapes(), inner->shapes());
  }
}

TEST_F(Stacks, NeedNoFullUnwinderForPlainShapes) {
  for (const char* name : {"stack_shapes_a", "stack_shapes_unoptimised"}) {
    const Library library(name);
    for (const Shape* shape = library.shapes(); shape->name != nullptr; ++shape) {
      Frames frames;
      shape->call(compare_stacks, &frames);
      ASSERT_GE(frames.size(), 2U) << shape->name;
      if (!shape->is_plain) continue;
      for (const uintptr_t frame : frames)
        EXPECT_THAT(rule_at(frame).kind(), testing::AnyOf(Kind::kFromSp, Kind::kFromFp)) << shape->name;
    }
  }
}

TEST_F(Stacks, MatchInThreads) {
  const Library library("stack_shapes_b");
  std::array<std::jthread, 4> threads;
  for (auto& thread : threads) {
    thread = std::jthread([&] {
      for (const Shape* shape = library.shapes(); shape->name != nullptr; ++shape)
        shape->call(compare_stacks, nullptr);
    });
  }
}

TEST_F(Stacks, MatchWhenAnotherLibraryTakesThePlace) {
  compare_after_reload("stack_shapes_a", "stack_shapes_b");
}

TEST_F(Stacks, StopAtTheCapacity) {
  const Library library("stack_shapes_a");
  library.shapes()->call(
      [](void* /*argument*/) {
        for (size_t capacity = 0; capacity < 3; ++capacity) {
          uintptr_t frames[3] = {};
          EXPECT_EQ(os::capture_stack(frames, capacity), capacity);
          EXPECT_EQ(frames[capacity], 0U);
        }
      },
      nullptr);
}

TEST(RuleCache, GivesAKeyItsOwnRuleOrNone) {
  os::RuleCache& cache = *os::RuleCache::open();
  const auto key_of = [](uint64_t i) { return (uint64_t{1} << 49) + (i / 4 << 16) + i % 4; };
  const auto rule_of = [](int64_t i) { return os::FrameRule::make(Kind::kFromSp, 8 * i + 8, true, -16); };
  for (int i = 0; i < 100; ++i) {
    cache.add(key_of(i), rule_of(i));
    ASSERT_EQ(cache.find(key_of(i)).bits(), rule_of(i).bits());
    for (int other = 0; other < 100; ++other)
      ASSERT_THAT(cache.find(key_of(other)).bits(), testing::AnyOf(0U, rule_of(other).bits()));
  }
  cache.forget(key_of(0), key_of(99) - key_of(0));
  for (int i = 0; i < 100; ++i) EXPECT_EQ(cache.find(key_of(i)).kind() != Kind::kUnknown, i == 99);
}

TEST(FrameRule, HoldsWhatFitsAndRefusesTheRest) {
  const auto widest = os::FrameRule::make(Kind::kFromFp, 8 * 65535, true, -1024);
  EXPECT_EQ(widest.kind(), Kind::kFromFp);
  EXPECT_EQ(widest.cfa_offset(), 8 * 65535U);
  EXPECT_EQ(widest.fp_offset(), -1024);
  EXPECT_FALSE(os::FrameRule::make(Kind::kFromSp, 8, false, 0).saves_fp());
  for (const int cfa : {-8, 0, 12, 8 * 65536})
    EXPECT_EQ(os::FrameRule::make(Kind::kFromSp, cfa, false, 0).kind(), Kind::kUnusual) << cfa;
  for (const int fp : {-1032, -20, -8, 1024})
    EXPECT_EQ(os::FrameRule::make(Kind::kFromSp, 16, true, fp).kind(), Kind::kUnusual) << fp;
}

}  // namespace
}  // namespace secheap::test
