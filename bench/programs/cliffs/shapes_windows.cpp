// What only Windows' interface has: many heaps, and calls on a whole heap.
#include <windows.h>

#include "shape.h"

namespace cliffs {
namespace {

constexpr size_t kLargest = 256;

HANDLE make_heap(size_t blocks) {
  HANDLE heap = HeapCreate(0, 0, 0);
  require(heap != nullptr, "HeapCreate failed");
  for (size_t i = 0; i < blocks; ++i) touched(HeapAlloc(heap, 0, mixed_size(i, kLargest)));
  return heap;
}

void destroy(HANDLE heap) { require(HeapDestroy(heap), "HeapDestroy failed"); }

std::vector<HANDLE> make_heaps(size_t count, size_t blocks) {
  std::vector<HANDLE> heaps(count);
  for (HANDLE& heap : heaps) heap = make_heap(blocks);
  return heaps;
}

void destroy_heaps(Numbers numbers) {
  const std::vector<HANDLE> heaps = make_heaps(numbers[0], numbers[1]);
  restart_clock();
  for (HANDLE heap : heaps) destroy(heap);
}

void short_heaps(Numbers numbers) {
  make_bystanders(numbers[0]);
  for (size_t made = 0; made < numbers[0] / numbers[1]; made += numbers[2]) {
    for (HANDLE heap : make_heaps(numbers[2], 10)) destroy(heap);
  }
}

void live_heaps(Numbers numbers) {
  const std::vector<HANDLE> heaps = make_heaps(numbers[0], 10);
  for (size_t i = 0; i < numbers[1]; ++i) {
    for (HANDLE heap : heaps) HeapFree(heap, 0, touched(HeapAlloc(heap, 0, mixed_size(i, kLargest))));
  }
}

void walk(HANDLE heap, size_t blocks) {
  size_t busy = 0;
  PROCESS_HEAP_ENTRY entry{};
  while (HeapWalk(heap, &entry)) busy += (entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) != 0 ? 1 : 0;
  require(busy >= blocks, "HeapWalk left blocks out");
}

void validate(HANDLE heap, size_t /*blocks*/) {
  require(HeapValidate(heap, 0, nullptr), "HeapValidate failed");
}
void compact(HANDLE heap, size_t /*blocks*/) { HeapCompact(heap, 0); }

template <void (*Call)(HANDLE, size_t)>
void on_each_heap(Numbers numbers) {
  const std::vector<HANDLE> heaps = make_heaps(numbers[0], numbers[1]);
  restart_clock();
  for (HANDLE heap : heaps) Call(heap, numbers[1]);
}

template <void (*Call)(HANDLE, size_t)>
void on_one_heap(Numbers numbers) {
  HANDLE heap = make_heap(numbers[0]);
  restart_clock();
  for (size_t i = 0; i < numbers[1]; ++i) Call(heap, numbers[0]);
}

void validate_blocks(Numbers numbers) {
  const std::vector<char*> blocks =
      make_many(numbers[0], [](size_t i) { return make(mixed_size(i, kLargest)); });
  restart_clock();
  for (char* block : blocks) require(HeapValidate(GetProcessHeap(), 0, block), "HeapValidate failed");
}

}  // namespace

Shapes system_shapes() {
  return {{"destroy-heaps", "HEAPS BLOCKS", destroy_heaps},
          {"short-heaps", "BLOCKS BLOCKS_PER_HEAP HEAPS_AT_ONCE", short_heaps},
          {"live-heaps", "HEAPS TIMES", live_heaps},
          {"walk-each", "HEAPS BLOCKS", on_each_heap<walk>},
          {"validate-each", "HEAPS BLOCKS", on_each_heap<validate>},
          {"compact-each", "HEAPS BLOCKS", on_each_heap<compact>},
          {"walk", "BLOCKS TIMES", on_one_heap<walk>},
          {"validate", "BLOCKS TIMES", on_one_heap<validate>},
          {"compact", "BLOCKS TIMES", on_one_heap<compact>},
          {"validate-blocks", "BLOCKS", validate_blocks}};
}

}  // namespace cliffs
