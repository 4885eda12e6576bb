#include "heap/shard.h"

#include "heap/bag_store.h"
#include "heap/diagnosis.h"
#include "os/lock.h"
#include "os/system.h"

namespace secheap::heap {

struct alignas(kCacheLine) Shard {
  os::Mutex mutex;
  List<Bag, &Bag::link> stocked;  // Bags with slots that were used before. They are taken from the first.
  Bag* fresh = nullptr;           // The bag that still has slots which were never used.
  size_t idle_bytes = 0;          // In its bags, while `counted_idle` is its share of the total.
  size_t counted_idle = 0;
};

namespace {

// While the free slots between live ones hold less than this, they are left as they are.
constexpr size_t kIdleBytesBeforePurging = 32 * kMiB;
constexpr size_t kIdleCountingStep = 256 * kKiB;

constinit Shard shards[kMostArenas][kClassCount];
constinit std::atomic<size_t> idle_in_shards{0};

template <class Visit>
void for_each_shard(Visit visit) {
  for (size_t arena = 0; arena < arena_count(); ++arena) {
    for (Shard& shard : shards[arena]) visit(shard);
  }
}

void publish_idle(Shard& shard) {
  if (shard.idle_bytes - shard.counted_idle + kIdleCountingStep < 2 * kIdleCountingStep) return;
  idle_in_shards.fetch_add(shard.idle_bytes - shard.counted_idle, std::memory_order_relaxed);
  shard.counted_idle = shard.idle_bytes;
}

void set_listed(Shard& shard, Bag& bag, bool listed) {
  if (bag.listed == listed) return;
  bag.listed = listed;
  if (listed) {
    shard.stocked.push_back(&bag);
  } else {
    shard.stocked.remove(&bag);
  }
}

void purge(Shard& shard, Bag& bag) {
  shard.idle_bytes -= bag.idle_bytes();
  bag.purge();
  shard.idle_bytes += bag.idle_bytes();
}

// For a bag that has just got its first slot back, or is draining.
SECHEAP_NOINLINE void reconsider(Shard& shard, Bag& bag) {
  set_listed(shard, bag, bag.in_use != 0);
  if (bag.in_use == 0) {
    if (shard.fresh == &bag) shard.fresh = nullptr;
    shard.idle_bytes -= bag.idle_bytes();
    shelve_bag(bag);
  } else if (bag.in_use <= bag.purge_at) {
    bag.purge_at = bag.in_use / (bag.in_use > kBagUnits ? 4 : 2);
    if (idle_in_shards.load(std::memory_order_relaxed) > kIdleBytesBeforePurging) purge(shard, bag);
  }
}

void put_back(Shard& shard, SlotRef slot) {
  Bag& bag = slot.bag();
  const size_t idle_before = bag.idle_bytes();
  if (!bag.put_back(slot.index())) {
    report_double_free(bag.block_at(slot.index()), Noticed::kAtReuse);
    return;
  }
  shard.idle_bytes += bag.idle_bytes() - idle_before;
  if (!bag.listed || bag.in_use <= bag.purge_at) reconsider(shard, bag);
}

bool add_bag(Shard& shard, size_t size_class, Random& random) {
  Bag* bag = obtain_bag(size_class, random);
  if (bag == nullptr) return false;
  bag->shard.store(&shard, std::memory_order_relaxed);
  shard.fresh = bag;
  shard.idle_bytes += bag->idle_bytes();
  set_listed(shard, *bag, bag->free_count != 0);
  return true;
}

}  // namespace

size_t arena_count() { return smaller<size_t>(2 * size_t{os::processor_count()}, kMostArenas); }

size_t take_slots(size_t arena, size_t size_class, SlotRef* out, size_t count, Random& random) {
  Shard& shard = shards[arena][size_class];
  const os::Lock lock(shard.mutex);
  size_t taken = 0;
  while (taken < count) {
    if (Bag* bag = shard.stocked.first()) {
      shard.idle_bytes -= bag->idle_bytes();
      taken += bag->take_used(out + taken, count - taken);
      shard.idle_bytes += bag->idle_bytes();
      set_listed(shard, *bag, bag->free_count != 0);
    } else if (shard.fresh != nullptr) {
      taken += shard.fresh->take_fresh(out + taken, count - taken, random);
      if (taken < count) shard.fresh = nullptr;
    } else if (!add_bag(shard, size_class, random)) {
      break;
    }
  }
  publish_idle(shard);
  return taken;
}

void SlotReturn::flush() {
  // Chains the slots by class, so that each shard is locked about once however they are mixed.
  constexpr uint16_t kEnd = kBatch;
  uint16_t heads[kClassCount];
  uint16_t next[kBatch];
  for (uint16_t& head : heads) head = kEnd;
  uint64_t classes = 0;
  for (size_t i = count_; i-- > 0;) {
    const size_t size_class = slots_[i].size_class();
    next[i] = heads[size_class];
    heads[size_class] = static_cast<uint16_t>(i);
    classes |= uint64_t{1} << size_class;
  }
  for (; classes != 0; classes &= classes - 1) {
    for (size_t i = heads[std::countr_zero(classes)]; i != kEnd;) {
      // A bag stays with its shard while any of its slots is out.
      const auto shard_of = [this](size_t at) {
        return slots_[at].bag().shard.load(std::memory_order_relaxed);
      };
      Shard& shard = *shard_of(i);
      const os::Lock lock(shard.mutex);
      for (; i != kEnd && shard_of(i) == &shard; i = next[i]) put_back(shard, slots_[i]);
      publish_idle(shard);
    }
  }
  count_ = 0;
}

void purge_shards() {
  for_each_shard([](Shard& shard) {
    const os::Lock lock(shard.mutex);
    for (Bag* bag = shard.stocked.first(); bag != nullptr; bag = bag->link.next) purge(shard, *bag);
    publish_idle(shard);
  });
}

void check_shards(size_t& budget) {
  for_each_shard([&budget](Shard& shard) {
    if (!shard.mutex.try_lock()) return;
    for (Bag* bag = shard.stocked.first(); bag != nullptr && budget > 0; bag = bag->link.next) {
      bag->check_free_slots(Noticed::kAtExit);
      budget -= smaller(budget, bag->touched_bytes());
    }
    shard.mutex.unlock();
  });
}

void shards_at_fork(os::ForkStep step) {
  for_each_shard([step](Shard& shard) { os::hold_across_fork(shard.mutex, step); });
}

}  // namespace secheap::heap
