// Blocks that change their size by steps.
#include <cstring>

#include "shape.h"

namespace cliffs {
namespace {

// The block must have come from make().
char* resize(char* block, size_t size) {
  block = granted(try_resize(block, size));
  require(block[0] == 1, "a resized block lost its contents");
  return block;
}

// The buffers grow in turn, so that each stands in the way of another.
void grow(Numbers numbers) {
  const size_t step = numbers[1];
  std::vector<char*> buffers = make_many(numbers[2], [&](size_t) { return make(step); });
  for (size_t size = step; size < numbers[0]; size += step) {
    for (char*& buffer : buffers) {
      buffer = resize(buffer, size + step);
      std::memset(buffer + size, 2, step);
    }
  }
  release_all(buffers);
}

void grow_untouched(Numbers numbers) {
  const size_t step = numbers[1];
  char* buffer = make(step);
  for (size_t size = step; size < numbers[0]; size += step) buffer = resize(buffer, size + step);
  release(buffer);
}

void grow_zeroed(Numbers numbers) {
  release(resize(touched(try_allocate_zeroed(numbers[0])), numbers[0] + numbers[1]));
}

void double_up(Numbers numbers) {
  for (size_t round = 0; round < numbers[0]; ++round) {
    char* buffer = make(16);
    for (size_t size = 16; size < numbers[1]; size *= 2) {
      buffer = resize(buffer, 2 * size);
      std::memset(buffer + size, 2, size);
    }
    release(buffer);
  }
}

void shrink(Numbers numbers) {
  const size_t step = numbers[1];
  char* buffer = make_resident(numbers[0]);
  for (size_t size = numbers[0]; size > step; size -= step) buffer = resize(buffer, size - step);
  release(buffer);
}

// As when a reader takes a generous buffer, and keeps only what it has read.
void shrink_to_fit(Numbers numbers) {
  release_all(make_many(numbers[0], [&](size_t) { return resize(make_resident(numbers[1]), numbers[2]); }));
}

void seesaw(Numbers numbers) {
  char* block = make(numbers[2]);
  for (size_t i = 0; i < numbers[0]; ++i) block = resize(block, numbers[1 + i % 2]);
  release(block);
}

}  // namespace

Shapes growth_shapes() {
  return {{"grow", "BYTES STEP BUFFERS", grow},
          {"grow-untouched", "BYTES STEP", grow_untouched},
          {"grow-zeroed", "BYTES STEP", grow_zeroed},
          {"double", "TIMES BYTES", double_up},
          {"shrink", "BYTES STEP", shrink},
          {"shrink-to-fit", "BLOCKS FROM TO", shrink_to_fit},
          {"seesaw", "TIMES BYTES OTHER_BYTES", seesaw}};
}

}  // namespace cliffs
