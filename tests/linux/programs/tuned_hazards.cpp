// A correct program for any setting of glibc's heap. Half of its blocks come from glibc directly, as those of
// a plugin that was loaded with RTLD_DEEPBIND do.
#include <malloc.h>

#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "hazard.h"

extern "C" void* __libc_malloc(size_t size);
extern "C" void* __libc_memalign(size_t alignment, size_t size);

namespace secheap::test {
namespace {

void* take(size_t round, size_t size) {
  if (round % 5 == 0) return round % 2 == 0 ? memalign(256, size) : __libc_memalign(8192, size);
  return round % 2 == 0 ? std::calloc(1, size) : __libc_malloc(size);
}

// The blocks add up to more than one heap of an arena that is made of huge pages.
void work() {
  constexpr size_t kSizes[] = {1, 24, 100, 1000, 5000, 70'000, 120'000, 300'000, 3 * kMiB};
  std::vector<void*> blocks(400);
  for (size_t round = 0; round < 3 * blocks.size(); ++round) {
    void*& block = blocks[round * 7 % blocks.size()];
    const size_t size = kSizes[round % (round < 30 ? 9 : 7)];
    if (round % 3 != 0) std::free(block);
    block = round % 3 == 0 ? std::realloc(block, size) : take(round, size);
    need(block != nullptr && malloc_usable_size(block) >= size, "a block");
    std::memset(block, 1, std::min<size_t>(size, 200));
  }
  for (void* block : blocks) std::free(block);
}

void mix_heaps(char** /*words*/) {
  std::thread(work).join();
  work();
}

}  // namespace

Hazards tuned_hazards() {
  static constexpr Hazard kAll[] = {{"mix-heaps", mix_heaps}};
  return kAll;
}

}  // namespace secheap::test
