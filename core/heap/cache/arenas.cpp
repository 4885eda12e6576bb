#include "heap/cache/arenas.h"

#include <algorithm>

#include "os/system.h"

namespace secheap::heap {

size_t arena_limit() { return smaller<size_t>(2 * size_t{os::processor_count()}, kMostArenas); }

Arena* Arenas::open(size_t index, BagPool& pool) {
  if (Arena* arena = arenas_[index].load(std::memory_order_acquire)) return arena;
  const os::Lock lock(mutex_);
  if (void* memory = arenas_[index] == nullptr ? os::allocate_metadata(sizeof(Arena)) : nullptr)
    arenas_[index] = new (memory) Arena(pool, static_cast<uint8_t>(index));
  end_ = larger(end_.load(), index + 1);
  return arenas_[index];
}

// Partitions have arenas of their own, and take much of the work.
size_t Arenas::next_index() {
  const size_t limit = end_ > kMostArenas ? (arena_limit() + 7) / 8 : arena_limit();
  return (turns_.fetch_add(1, std::memory_order_relaxed) + 1) % limit;
}

// A bag stays in its arena while any of its slots is out.
template <class Give>
void Arenas::distribute(std::span<SlotRef> slots, Give give) {
  while (!slots.empty()) {
    const uint8_t index = slots[0].bag().arena;
    Arena& arena = *arenas_[index].load(std::memory_order_acquire);
    if (arena.is_stuck()) [[unlikely]] {
      slots = {slots.begin(), std::remove_if(slots.begin(), slots.end(),
                                             [index](SlotRef slot) { return slot.bag().arena == index; })};
    } else {
      slots = slots.first(give(arena, slots));
    }
  }
}

void Arenas::hold(std::span<SlotRef> freed, Random& random) {
  distribute(freed, [&random](Arena& arena, std::span<SlotRef> slots) { return arena.hold(slots, random); });
}

void Arenas::put_unused(std::span<SlotRef> unused) {
  distribute(unused, [](Arena& arena, std::span<SlotRef> slots) { return arena.put_unused(slots); });
}

bool Arenas::is_crowded() const {
  return threads_.load(std::memory_order_relaxed) > 4 + 2 * size_t{os::processor_count()};
}

void Arenas::at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
  for (const std::atomic<Arena*>& place : std::span(arenas_, end_)) {
    if (Arena* arena = place.load(std::memory_order_acquire)) os::hold_across_fork(arena->mutex, step);
  }
  if (step != os::ForkStep::kBefore) os::hold_across_fork(mutex_, step);
}

}  // namespace secheap::heap
