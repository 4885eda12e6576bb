// What only glibc's interface has: alignment, statistics and trimming.
#include <malloc.h>

#include <cstdlib>

#include "shape.h"

namespace cliffs {
namespace {

char* make_aligned(size_t size, size_t alignment) {
  void* block = nullptr;
  require(posix_memalign(&block, alignment, size) == 0, "the heap refused an aligned request");
  require(reinterpret_cast<uintptr_t>(block) % alignment == 0, "a block is not aligned");
  return touched(block);
}

void churn_aligned(Numbers numbers) {
  for (size_t i = 0; i < numbers[0]; ++i) release(make_aligned(numbers[1], numbers[2]));
}

void hold_aligned(Numbers numbers) {
  release_all(make_many(numbers[0], [&](size_t) { return make_aligned(numbers[1], numbers[2]); }));
}

void statistics(Numbers numbers) {
  make_bystanders(numbers[0]);
  for (size_t i = 0; i < numbers[0] / numbers[1]; ++i) mallinfo2();
}

void trim(Numbers numbers) {
  make_bystanders(numbers[0]);
  for (size_t i = 0; i < numbers[0] / numbers[1]; ++i) {
    release_all(make_many(20, [](size_t index) { return make(mixed_size(index, kPage)); }));
    malloc_trim(0);
  }
}

// One block in KEPT_ONE_IN stays, and should hold on to little more than its own pages.
void resident_after_trim(Numbers numbers) {
  const std::vector<char*> blocks =
      make_many(numbers[0], [&](size_t i) { return make_resident(mixed_size(i, numbers[1])); });
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (i % numbers[2] != 0) release(blocks[i]);
  }
  malloc_trim(0);
  report_bytes(resident_bytes());
}

}  // namespace

Shapes system_shapes() {
  return {{"churn-aligned", "TIMES BYTES ALIGNMENT", churn_aligned},
          {"hold-aligned", "BLOCKS BYTES ALIGNMENT", hold_aligned},
          {"statistics", "BLOCKS BLOCKS_PER_CALL", statistics},
          {"trim", "BLOCKS BLOCKS_PER_CALL", trim},
          {"resident-after-trim", "BLOCKS LARGEST KEPT_ONE_IN", resident_after_trim}};
}

}  // namespace cliffs
