#include "api/runtime.h"
#include "heap/front/heap.h"
#include "report/status.h"
#include "secheap/secheap.h"

namespace {

namespace heap = secheap::heap;
namespace runtime = secheap::runtime;

constexpr secheap::Owner kCallersOwner = 0;

}  // namespace

int secheap_is_active() { return runtime::is_active() ? 1 : 0; }

const char* secheap_version() { return SECHEAP_VERSION; }

void secheap_get_stats(secheap_stats* stats, size_t size) {
  secheap_stats known{0, 0, secheap::violation_count(), heap::mapped_bytes()};
  for (size_t lane = 0; runtime::is_started() && lane < secheap::kCounterLanes; ++lane) {
    known.allocations += secheap::counters(lane).allocations.get();
    known.frees += secheap::counters(lane).frees.get();
  }
  std::memset(stats, 0, size);
  std::memcpy(stats, &known, secheap::smaller(size, sizeof known));
}

void* secheap_malloc(size_t size) {
  return runtime::is_started() ? heap::allocate(size, kCallersOwner) : nullptr;
}

void* secheap_calloc(size_t count, size_t size) {
  if (!runtime::is_started() || (size != 0 && count > SIZE_MAX / size)) return nullptr;
  return heap::allocate_zeroed(count * size, kCallersOwner);
}

void* secheap_aligned_alloc(size_t alignment, size_t size) {
  if (!runtime::is_started() || !std::has_single_bit(alignment)) return nullptr;
  return heap::allocate_aligned(size, alignment, kCallersOwner);
}

void* secheap_realloc(void* block, size_t size) {
  return block == nullptr ? secheap_malloc(size) : heap::reallocate(block, size, kCallersOwner);
}

void secheap_free(void* block) {
  if (block != nullptr) heap::deallocate(block, kCallersOwner);
}

size_t secheap_usable_size(const void* block) { return heap::size_of(block); }
