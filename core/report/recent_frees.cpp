#include "report/recent_frees.h"

#include <atomic>

#include "base/bits.h"

namespace secheap {
namespace {

constexpr size_t kRemembered = 8192;

struct RecentFree {
  std::atomic<uintptr_t> block;  // Inverted, or a sweep would take it for the program's pointer.
  std::atomic<size_t> size;
};

constinit RecentFree recent_frees[kRemembered]{};
constinit std::atomic<size_t> recent_count{0};

}  // namespace

void note_recent_free(const void* block, size_t size) {
  RecentFree& entry = recent_frees[recent_count.fetch_add(1, std::memory_order_relaxed) % kRemembered];
  entry.size.store(size, std::memory_order_relaxed);
  entry.block.store(~address_of(block), std::memory_order_relaxed);
}

Violation in_hindsight(const Violation& violation) {
  if (violation.kind != Kind::kInvalidFree) return violation;
  const size_t count = recent_count.load(std::memory_order_relaxed);
  for (size_t age = 1; age <= smaller(count, kRemembered); ++age) {
    const RecentFree& entry = recent_frees[(count - age) % kRemembered];
    if (entry.block.load(std::memory_order_relaxed) != ~address_of(violation.address)) continue;
    return {Kind::kDoubleFree, violation.noticed, violation.address, violation.address,
            entry.size.load(std::memory_order_relaxed)};
  }
  return violation;
}

}  // namespace secheap
