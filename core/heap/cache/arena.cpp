#include "heap/cache/arena.h"

namespace secheap::heap {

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

}  // namespace secheap::heap
