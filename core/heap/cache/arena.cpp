#include "heap/cache/arena.h"

#include <algorithm>

#include "heap/region/diagnosis.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

// A leaked slot just stays out of its bag.
SECHEAP_COLD void report_unclaimed(SlotRef slot) {
  if (!is_leaked(slot.bag().record(slot.index()).word))
    report_double_free(slot.bag().block_at(slot.index()), Noticed::kAtFree);
}

}  // namespace

size_t SlotQuarantine::hold(std::span<SlotRef> slots, uint8_t arena, Random& random) {
  SECHEAP_ASSERT(slots.size() <= kMostAtOnce);
  size_t others = 0;
  size_t open_count = open_count_;
  size_t bytes = gathered_bytes_;
  for (const SlotRef slot : slots) {
    Bag& bag = slot.bag();
    if (bag.arena != arena) {
      slots[others++] = slot;
      continue;
    }
    const bool is_claimed = claim(bag.record(slot.index()), FreedState::kUnclaimed, FreedState::kClaimed);
    const uint64_t members = is_claimed ? bag.gather(slot.index()) : ~uint64_t{0};
    // A free that was held up after its checks may have undone the first one's claim.
    if ((members >> (slot.index() % 64) & 1) != 0) [[unlikely]]
      report_unclaimed(slot);
    open_[open_count] = slot;
    open_count += members == 0 ? 1 : 0;
    bytes += charge_for(bag.stride);
  }
  open_count_ = open_count;
  gathered_bytes_ = bytes;

  // A group does not know the order of its frees. So all that is gathered at once has to be among the newest
  // blocks, which a release leaves alone.
  const ThresholdRange range = configured_range();
  if (active_options().quarantine != 0 && bytes < range.low / 4 &&
      open_count <= std::size(open_) - kMostAtOnce)
    return others;
  close_groups();
  const auto leave = [this](const SlotGroup& group) { waiting_.release(group); };
  // Small slots outlast as many frees in their queue, and need no count here.
  if (by_size_[0].is_due()) by_size_[0].release(random, {range.low, range.high}, leave);
  if (by_size_[1].is_due()) by_size_[1].release(random, range, leave);
  waiting_.count();
  return others;
}

void SlotQuarantine::close_groups() {
  const bool quarantines = active_options().quarantine != 0;
  for (const SlotRef slot : std::span(open_, std::exchange(open_count_, 0))) {
    const SlotGroup group = slot.bag().take_gathered(slot);
    Quarantine<SlotGroup>& quarantine = by_size_[slot.bag().size_class < kSmallClassCount ? 0 : 1];
    quarantines&& quarantine.make_room() ? quarantine.add(group, group.charge()) : waiting_.release(group);
  }
  gathered_bytes_ = 0;
}

void SlotQuarantine::drain() {
  close_groups();
  for (Quarantine<SlotGroup>& quarantine : by_size_)
    quarantine.drain([this](const SlotGroup& group) { waiting_.release(group); });
  waiting_.count();
}

size_t Arena::draw(size_t size_class, Slot* out, size_t count, Random& random, const void* user,
                   bool& is_shared) {
  const os::Lock lock(mutex);
  is_shared = std::exchange(last_user_, user) != user;
  return buffers_[size_class].draw(size_class, out, count, random, [&](Slot* to, size_t wanted) {
    return freelists.take(size_class, to, wanted, random);
  });
}

size_t Arena::take(size_t size_class, Slot* out, size_t count, Random& random) {
  const os::Lock lock(mutex);
  return freelists.take(size_class, out, count, random);
}

size_t Arena::hold(std::span<SlotRef> freed, Random& random) {
  const os::Lock lock(mutex);
  return quarantine_.hold(freed, index_, random);
}

size_t Arena::put_unused(std::span<SlotRef> unused) {
  const os::Lock lock(mutex);
  size_t others = 0;
  for (const SlotRef slot : unused) {
    if (slot.bag().arena == index_) {
      freelists.put_back(SlotGroup::of(slot));
    } else {
      unused[others++] = slot;
    }
  }
  return others;
}

void Arena::purge_classes(const bool* purges) {
  const auto for_each_quiet = [&](auto visit) {
    quarantine_.for_each([&](const SlotGroup& group) {
      if (purges[group.bag().size_class]) visit(group);
    });
    for (size_t size_class = 0; size_class < kClassCount; ++size_class) {
      if (purges[size_class])
        buffers_[size_class].for_each([&](const Slot& slot) { visit(SlotGroup::of(ref_of(slot))); });
    }
  };
  for_each_quiet([](const SlotGroup& group) {
    group.bag().gather(group);
    group.bag().is_purge_due = true;
  });
  for_each_quiet([](const SlotGroup& group) {
    if (std::exchange(group.bag().is_purge_due, false)) group.bag().discard_around_gathered();
  });
}

void Arena::drain() {
  const os::Lock lock(mutex);
  quarantine_.drain();
  for (AllocationBuffer& buffer : buffers_) {
    buffer.for_each([this](const Slot& slot) { freelists.put_back(SlotGroup::of(ref_of(slot))); });
    buffer.clear();
  }
}

void Arena::check_at_exit(size_t& budget) {
  os::if_unlocked(mutex, [&] {
    quarantine_.for_each_index(
        [](const Bag& bag, size_t index) { bag.check_free_slot(index, Noticed::kAtExit); });
    for (const AllocationBuffer& buffer : buffers_) {
      buffer.for_each([](const Slot& slot) {
        const SlotRef ref = ref_of(slot);
        ref.bag().check_free_slot(ref.index(), Noticed::kAtExit);
      });
    }
    waiting.check_at_exit(budget);
    freelists.check_at_exit(budget);
  });
}

void Arena::verify() {
  const os::Lock lock(mutex);
  quarantine_.for_each_index([this](const Bag& bag, size_t index) {
    SECHEAP_REQUIRE(bag.arena == index_ && is_in_state(bag.record(index).word, FreedState::kClaimed));
  });
  for (size_t size_class = 0; size_class < kClassCount; ++size_class) {
    buffers_[size_class].for_each([&](const Slot& slot) {
      const SlotRef ref = ref_of(slot);
      SECHEAP_REQUIRE(ref.bag().size_class == size_class && ref.bag().slot(ref.index()) == slot.start);
      SECHEAP_REQUIRE((slot.record->word & kLiveBit) == 0);
    });
  }
  waiting.verify();
  freelists.verify();
}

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
