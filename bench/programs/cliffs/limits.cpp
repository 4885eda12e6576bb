// A heap that runs out of addresses: in 32 bits, or under `ulimit -v`.
#include <algorithm>

#include "shape.h"

namespace cliffs {
namespace {

// Allocates until the heap refuses or `most` bytes are held, frees it all, and gives the bytes that were
// held. The blocks hold the list of themselves, because nothing else would have room to grow.
uint64_t fill_and_free(size_t most, size_t size) {
  uint64_t held = 0;
  void* newest = nullptr;
  for (; held < most; held += size) {
    void* block = try_allocate(std::max(size, sizeof newest));
    if (block == nullptr) break;
    *static_cast<void**>(block) = newest;
    newest = block;
  }
  while (newest != nullptr) {
    void* older = *static_cast<void**>(newest);
    release(newest);
    newest = older;
  }
  return held;
}

// From above, so that no block that was granted stands in the way of a later try.
size_t largest_block(size_t most) {
  for (size_t size = most; size >= kMiB; size -= size / 64) {
    if (void* block = try_allocate(size)) {
      release(block);
      return size;
    }
  }
  return 0;
}

void fill(Numbers numbers) { report_bytes(fill_and_free(numbers[0], numbers[1])); }

void refill(Numbers numbers) {
  fill_and_free(numbers[0], numbers[1]);
  report_bytes(fill_and_free(numbers[0], numbers[2]));
}

void one_block(Numbers numbers) { report_bytes(largest_block(numbers[0])); }

void one_block_after_fills(Numbers numbers) {
  fill_and_free(numbers[0], numbers[1]);
  fill_and_free(numbers[0], numbers[2]);
  one_block(numbers);
}

void grow_to_limit(Numbers numbers) {
  size_t size = kMiB;
  void* block = make(size);
  while (size < numbers[0]) {
    void* grown = try_resize(block, size + size / 8);
    if (grown == nullptr) break;
    block = grown;
    size += size / 8;
  }
  release(block);
  report_bytes(size);
}

// The program goes on with small blocks between the refusals.
void refused(Numbers numbers) {
  constexpr size_t kSize = 1000;
  const std::vector<char*> held = make_many(numbers[1] / kSize, [](size_t) { return make(kSize); });
  restart_clock();
  for (size_t i = 0; i < numbers[0]; ++i) {
    require(try_allocate(numbers[2]) == nullptr, "a request beyond the limit was granted");
    release(make(kSize));
  }
}

}  // namespace

Shapes limit_shapes() {
  return {{"fill", "MOST BYTES", fill},
          {"refill", "MOST FIRST_BYTES SECOND_BYTES", refill},
          {"one-block", "MOST", one_block},
          {"one-block-after-fills", "MOST FIRST_BYTES SECOND_BYTES", one_block_after_fills},
          {"grow-to-limit", "MOST", grow_to_limit},
          {"refused", "TIMES HELD BYTES", refused}};
}

}  // namespace cliffs
