// Walking and destroying heaps that share their bags.
#include <set>

#include "hook/scenarios/scenario.h"

namespace secheap::test {
namespace {

// SecHeap's blocks of a heap, in the order of its walk. `between` runs after each.
template <class Between>
std::vector<void*> walk_in_order(HANDLE heap, Between between) {
  std::vector<void*> found;
  for (PROCESS_HEAP_ENTRY entry{}; HeapWalk(heap, &entry) != FALSE;) {
    if ((entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) == 0 || !is_secure(entry.lpData)) continue;
    found.push_back(entry.lpData);
    between();
  }
  return found;
}

// HEAPS ALLOCATIONS: each heap keeps one block in 500, of any kind.
SCENARIO(walk_busy_heaps) {
  std::vector<std::pair<PrivateHeap, std::set<void*>>> heaps(std::stoul(arguments.at(0)));
  for (auto& [heap, kept] : heaps) heap = make_heap();
  for (size_t round = 0; round < std::stoul(arguments.at(1)); ++round) {
    for (auto& [heap, kept] : heaps) {
      const size_t size = round % 500 != 0 ? 16 : round == 1000 ? 1100 * kKiB : 1 + round * 7 % 90000;
      void* block = HeapAlloc(heap.get(), 0, size);
      REQUIRE(round % 500 == 0 ? kept.insert(block).second : HeapFree(heap.get(), 0, block) != FALSE);
    }
  }
  for (auto& [heap, kept] : heaps) {
    REQUIRE(std::ranges::equal(walk_in_order(heap.get(), [] {}), kept));
    heap.reset();
    REQUIRE(std::ranges::none_of(kept, is_secure));
  }
}

// The heap outgrows the exact form of its log in the middle of a walk, and then spreads over many regions.
SCENARIO(walk_while_allocating) {
  const PrivateHeap heap = make_heap();
  std::set<void*> kept;
  for (size_t size = 1; size < 300000; size += size / 2 + 1) kept.insert(HeapAlloc(heap.get(), 0, size));
  const auto allocate_and_free = [&heap] {
    for (int i = 0; i < 2000; ++i) HeapFree(heap.get(), 0, HeapAlloc(heap.get(), 0, 50));
  };
  REQUIRE(std::ranges::equal(walk_in_order(heap.get(), allocate_and_free), kept));
  for (int i = 0; i < 2500; ++i) kept.insert(HeapAlloc(heap.get(), 0, 66000));
  REQUIRE(std::ranges::equal(walk_in_order(heap.get(), [] {}), kept));
}

}  // namespace
}  // namespace secheap::test
