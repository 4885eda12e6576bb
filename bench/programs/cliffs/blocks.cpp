// Big blocks, and memory that one size leaves for another.
#include "shape.h"

namespace cliffs {
namespace {

char* make_zeroed(size_t size) { return granted(try_allocate_zeroed(size)); }

char* make_sparse(size_t size) {
  char* block = make_zeroed(size);
  for (size_t offset = 0; offset < size; offset += kMiB) block[offset] = 1;
  return block;
}

// From a sixteenth below the size to a sixteenth above, so that a threshold at that size is crossed.
size_t around(size_t size, size_t index) { return size - size / 16 + mixed_size(index, size / 8); }

template <char* (*Make)(size_t)>
void churn(Numbers numbers) {
  for (size_t i = 0; i < numbers[0]; ++i) release(Make(numbers[1]));
}

template <char* (*Make)(size_t)>
void churn_around(Numbers numbers) {
  for (size_t i = 0; i < numbers[0]; ++i) release(Make(around(numbers[1], i)));
}

template <char* (*Make)(size_t)>
void hold_around(Numbers numbers) {
  release_all(make_many(numbers[0], [&](size_t i) { return Make(around(numbers[1], i)); }));
}

void phases(Numbers numbers) {
  for (size_t size = 64; size <= 4 * kMiB; size *= 4) {
    release_all(make_many(numbers[0] / size, [&](size_t) { return make_resident(size); }));
  }
}

// Each new block is a little too big for every hole.
void holes(Numbers numbers) {
  const size_t size = numbers[1];
  std::vector<char*> blocks = make_many(numbers[0], [&](size_t) { return make(size); });
  for (size_t i = 0; i < blocks.size(); i += 2) release(blocks[i]);
  for (size_t i = 0; i < blocks.size(); i += 2) blocks[i] = make(size + size / 8);
  release_all(blocks);
}

// A tiny heap that uses every size class.
void every_size(Numbers numbers) {
  for (size_t i = 0; i < numbers[0]; ++i) {
    for (size_t size = 16; size <= numbers[1]; size += 16 + size / 16) release(make_resident(size));
  }
}

}  // namespace

Shapes block_shapes() {
  return {{"churn", "TIMES BYTES", churn<make>},
          {"churn-around", "TIMES BYTES", churn_around<make>},
          {"churn-resident", "TIMES BYTES", churn_around<make_resident>},
          {"churn-zeroed", "TIMES BYTES", churn_around<make_zeroed>},
          {"hold", "BLOCKS BYTES", hold_around<make>},
          {"hold-zeroed", "BLOCKS BYTES", hold_around<make_zeroed>},
          {"hold-sparse", "BLOCKS BYTES", hold_around<make_sparse>},
          {"phases", "BYTES", phases},
          {"holes", "BLOCKS BYTES", holes},
          {"every-size", "TIMES LARGEST", every_size}};
}

}  // namespace cliffs
