// The heap's parts, each by itself.
#include <algorithm>
#include <map>
#include <set>

#include "heap/region/region.h"
#include "os/pages.h"
#include "own_heap.h"

namespace secheap::test {
namespace {

using heap::Slot;
using os::kGranule;
using os::kPageSize;

using Parts = CoreTest;

TEST_F(Parts, ABlankPageLeavesTheOtherViewsAsTheyWere) {
  const os::Backing backing = os::create_backing(kGranule);
  ASSERT_NE(backing, nullptr);
  char* views[2] = {};
  for (char*& view : views) {
    view = os::reserve(kGranule);
    ASSERT_TRUE(view != nullptr && os::map_view(backing, view, kGranule));
  }
  std::fill_n(views[0], kPageSize, 'A');
  ASSERT_TRUE(os::protect(views[1], kPageSize, os::Access::kNone));
  ASSERT_TRUE(os::open_blank_page(views[1]));
  EXPECT_EQ(static_cast<size_t>(std::count(views[0], views[0] + kPageSize, 'A')), kPageSize);
  for (char* view : views) os::retire_range(view, kGranule);
  os::destroy_backing(backing, kGranule);
}

TEST_F(Parts, AnAddressMapKnowsEachGranuleOfARangeAndNoOther) {
  static constinit os::AddressMap<int> map;
  int value = 0;
  // In 64 bits the range has two leaves.
  const char* start = pointer_to(static_cast<uintptr_t>((uint64_t{1} << (kIs64Bit ? 40 : 30)) - kGranule));
  EXPECT_EQ(map.find(start), nullptr);
  ASSERT_TRUE(map.set(start, 3 * kGranule, &value));
  for (const size_t offset : {size_t{0}, kGranule - 1, kGranule, 3 * kGranule - 1})
    EXPECT_EQ(map.find(start + offset), &value);
  for (const char* outside : {start - 1, start + 3 * kGranule}) EXPECT_EQ(map.find(outside), nullptr);
  EXPECT_EQ(map.find(pointer_to(UINTPTR_MAX)), nullptr);
  ASSERT_TRUE(map.set(start, kGranule, nullptr));
  EXPECT_EQ(map.find(start), nullptr);
  EXPECT_EQ(map.find(start + kGranule), &value);
}

TEST_F(Parts, AnAllocationBufferGivesEachSlotOnceAndNoneBeforeItsDelay) {
  Random random = seeded(8);
  heap::AllocationBuffer candidates;
  uintptr_t supplied = 0;
  const auto supply = [&supplied](Slot* out, size_t count) {
    for (Slot& slot : std::span(out, count)) slot = {pointer_to(++supplied), nullptr};
    return count;
  };
  std::set<uintptr_t> seen;
  size_t longest_wait = 0;
  while (seen.size() < 20'000) {
    Slot picks[heap::AllocationBuffer::kMostDrawn];
    const size_t count = candidates.draw(0, picks, 1 + random.below(std::size(picks)), random, supply);
    ASSERT_GT(count, 0U);
    for (const Slot& pick : std::span(picks, count)) {
      ASSERT_TRUE(seen.insert(address_of(pick.start)).second);
      ASSERT_LE(address_of(pick.start) + heap::delay_for(0), supplied);
      longest_wait = larger<size_t>(longest_wait, supplied - address_of(pick.start));
    }
  }
  EXPECT_GT(longest_wait, 4 * heap::candidates_for(0));
  candidates.for_each([&seen](const Slot& slot) { EXPECT_TRUE(seen.insert(address_of(slot.start)).second); });
  EXPECT_EQ(seen.size(), supplied);
  candidates.clear();
}

TEST_F(Parts, AnAllocationBufferGivesNothingUnlessAllCandidatesAreThere) {
  Random random = seeded(9);
  heap::AllocationBuffer candidates;
  size_t left = heap::candidates_for(0) - 1;
  Slot pick{};
  EXPECT_EQ(candidates.draw(0, &pick, 1, random,
                            [&left](Slot*, size_t count) {
                              const size_t given = smaller(count, left);
                              left -= given;
                              return given;
                            }),
            0U);
  candidates.clear();
}

TEST_F(Parts, ABagOfAnyClassFindsItsSlotsAndGivesThemInOrder) {
  Random random = seeded(10);
  heap::Heap& own = make_heap();
  for (size_t size_class = 0; size_class < heap::kClassCount; ++size_class) {
    heap::Bag& bag = *own.bags.obtain(size_class, random);
    std::vector<Slot> fresh(bag.slot_count);
    fresh.resize(bag.take_fresh(fresh.data(), fresh.size(), random));
    ASSERT_GT(fresh.size(), bag.slot_count / 2U);
    for (const Slot& slot : fresh) {
      const size_t index = bag.index_of(slot.record);
      ASSERT_TRUE(slot.start > bag.extent.base && slot.start + bag.stride <= bag.extent.base + bag.size());
      ASSERT_EQ(address_of(slot.start) % heap::alignment_of(size_class), 0U);
      ASSERT_EQ(bag.position_of(slot.start).offset, 0U);
      ASSERT_EQ(bag.position_of(slot.start + bag.stride - 1).index, index);
      bag.put_back(heap::SlotGroup::of(bag.ref(index)));
    }
    bag.purge();
    bag.verify();
    std::vector<Slot> again(bag.slot_count);
    again.resize(bag.take_used(again.data(), again.size()));
    ASSERT_TRUE(std::ranges::equal(fresh, again, {}, &Slot::start, &Slot::start));
    for (const Slot& slot : again) bag.put_back(heap::SlotGroup::of(heap::ref_of(slot)));
    own.bags.put_back(bag);
  }
  own.bags.purge(SIZE_MAX);
  EXPECT_EQ(own.regions.usage.mapped(), 0U);
}

TEST_F(Parts, FreeSpansAreDisjointAndAlignedAndMergeAgain) {
  Random random = seeded(11);
  heap::Regions& regions = make_heap().regions;
  const auto spans = std::make_unique<heap::FreeSpans>(regions, nullptr);
  std::map<char*, heap::Span*> taken;
  const auto put = [&](auto entry) {
    spans->put(*entry->second);
    taken.erase(entry);
  };
  for (int step = 0; step < 2000; ++step) {
    if (taken.size() > random.below(60)) {
      put(std::next(taken.begin(), static_cast<long>(random.below(taken.size()))));
    } else {
      const size_t pages = 2 + random.below(250);
      const size_t alignment = size_t{1} << random.below(5);
      heap::Span* span = spans->take(pages, alignment, random);
      ASSERT_TRUE(span != nullptr && span->pages == pages);
      ASSERT_EQ(address_of(span->start() + kPageSize) % (alignment * kPageSize), 0U);
      const auto next = taken.lower_bound(span->start());
      ASSERT_TRUE(next == taken.end() || span->start() + span->bytes() <= next->first);
      ASSERT_TRUE(next == taken.begin() ||
                  std::prev(next)->first + std::prev(next)->second->bytes() <= span->start());
      taken.emplace(span->start(), span);
    }
    spans->verify();
  }
  while (!taken.empty()) put(taken.begin());
  spans->purge(0);
  EXPECT_EQ(spans->dirty_bytes(), 0U);
}

TEST_F(Parts, ARegionOutlastsADiagnosisThatMayBeReadingIt) {
  struct Watched final : heap::Region {
    Watched() : Region(kNoBlocks) {}
    [[nodiscard]] Block find(const void* /*address*/) const override { return {}; }
    void dispose() override { is_disposed = true; }
    bool is_disposed = false;
  };
  Watched first;
  Watched second;
  {
    const heap::RegionReader reader;
    heap::dispose_of(first);
    EXPECT_FALSE(first.is_disposed);
  }
  heap::dispose_of(second);
  EXPECT_TRUE(first.is_disposed && second.is_disposed);
}

TEST_F(Parts, AHugeBlockThatIsToLeakKeepsItsAddresses) {
  for (const bool leak : {true, false}) {
    Random random = seeded(12);
    heap::Heap& own = make_heap();
    const char* block = own.huge.allocate({.size = 2 * kMiB});
    heap::region_at(block)->deallocate(heap::find(block), {Caller(own).cache(), random, 0, leak});
    own.huge.drain();
    EXPECT_EQ(heap::find(block).state, leak ? BlockState::kFreed : BlockState::kForeign);
  }
}

}  // namespace
}  // namespace secheap::test
