#include "heap/slots/bag_stock.h"

#include <utility>

#include "heap/slots/bag_store.h"
#include "heap/slots/class_map.h"
#include "heap/region/diagnosis.h"
#include "heap/reclaim/activity.h"
#include "heap/spans/span_heap.h"
#include "heap/lone/warm_pages.h"
#include "os/lock.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

// While the free slots between live ones hold less than this, they are left as they are.
constexpr size_t kIdleBytesBeforePurging = 32 * kMiB;
constexpr uint32_t kGrowthUntilStale = 8;
constexpr size_t kIdleCountingStep = 256 * kKiB;

struct Stock {
  List<Bag, &Bag::link> used;  // Bags with slots that were used before. They are taken from the first.
  Bag* fresh = nullptr;        // The bag that still has slots which were never used.
};

struct alignas(kCacheLine) Arena {
  os::Mutex mutex;
  size_t idle_bytes = 0;  // In its bags, while `counted_idle` is its share of the total.
  size_t counted_idle = 0;
  uint32_t growth = 0;              // Counts the bags that it has added.
  List<Bag, &Bag::age_link> aging;  // Listed bags that were not purged since the last take, oldest first.
  Stock stocks[kClassCount];
};

constinit Arena arenas[kMostArenas];
constinit std::atomic<size_t> idle_in_arenas{0};

std::span<Arena> arenas_in_use() { return {arenas, arena_count()}; }

void publish_idle(Arena& arena) {
  if (arena.idle_bytes - arena.counted_idle + kIdleCountingStep < 2 * kIdleCountingStep) return;
  idle_in_arenas.fetch_add(arena.idle_bytes - arena.counted_idle, std::memory_order_relaxed);
  arena.counted_idle = arena.idle_bytes;
}

void stop_aging(Arena& arena, Bag& bag) {
  if (bag.aging) arena.aging.remove(&bag);
  bag.aging = false;
}

// Also starts the bag's aging anew.
void set_listed(Arena& arena, Bag& bag, bool listed) {
  stop_aging(arena, bag);
  if (listed) arena.aging.push_back(&bag);
  bag.aging = listed;
  bag.aging_since = arena.growth;
  if (bag.listed == listed) return;
  bag.listed = listed;
  if (listed) {
    arena.stocks[bag.size_class].used.push_back(&bag);
  } else {
    arena.stocks[bag.size_class].used.remove(&bag);
  }
}

void purge(Arena& arena, Bag& bag) {
  arena.idle_bytes -= bag.idle_bytes();
  bag.purge();
  arena.idle_bytes += bag.idle_bytes();
}

// For a bag that has just got its first slot back, or is draining.
SECHEAP_NOINLINE void reconsider(Arena& arena, Bag& bag) {
  Stock& stock = arena.stocks[bag.size_class];
  set_listed(arena, bag, bag.in_use != 0);
  if (bag.in_use == 0) {
    if (stock.fresh == &bag) stock.fresh = nullptr;
    arena.idle_bytes -= bag.idle_bytes();
    count_bag_lost(bag.size_class);
    count_in_use(-static_cast<ptrdiff_t>(bag.size()));
    shelve_bag(bag);
  } else if (bag.in_use <= bag.purge_at) {
    bag.purge_at = bag.in_use / (bag.in_use > kBagUnits ? 4 : 2);
    if (idle_in_arenas.load(std::memory_order_relaxed) > kIdleBytesBeforePurging) purge(arena, bag);
  }
}

// When the heap grows, free slots that nobody has wanted for a while give back as much. That bounds the page
// faults which purging can cause by those of the growth itself.
void make_way(Arena& arena, size_t bytes) {
  const size_t target = arena.idle_bytes - smaller(arena.idle_bytes, bytes);
  for (Bag* bag = arena.aging.first(); bag != nullptr && arena.idle_bytes > target;
       bag = arena.aging.first()) {
    if (arena.growth - bag->aging_since < kGrowthUntilStale) break;
    stop_aging(arena, *bag);
    if (bag->idle_bytes() >= bag->size() / 8) purge(arena, *bag);
  }
}

bool add_bag(size_t arena_index, size_t size_class, Random& random) {
  Arena& arena = arenas[arena_index];
  bool is_new_memory = false;
  Bag* bag = obtain_bag(size_class, random, is_new_memory);
  if (bag == nullptr) return false;
  if (is_new_memory) {
    ++arena.growth;
    make_way(arena, bag_size_for(0));
    purge_stale_spans(bag_size_for(0));
    drop_warm_pages(bag_size_for(0));
  }
  count_bag_gained(size_class);
  count_in_use(static_cast<ptrdiff_t>(bag->size()));
  bag->arena = static_cast<uint8_t>(arena_index);
  arena.stocks[size_class].fresh = bag;
  arena.idle_bytes += bag->idle_bytes();
  set_listed(arena, *bag, bag->free_count != 0);
  return true;
}

}  // namespace

size_t arena_count() { return smaller<size_t>(2 * size_t{os::processor_count()}, kMostArenas); }

size_t take_slots(size_t arena_index, size_t size_class, SlotRef* out, size_t count, Random& random) {
  Arena& arena = arenas[arena_index];
  Stock& stock = arena.stocks[size_class];
  const os::Lock lock(arena.mutex);
  size_t taken = 0;
  while (taken < count) {
    if (Bag* bag = stock.used.first()) {
      arena.idle_bytes -= bag->idle_bytes();
      taken += bag->take_used(out + taken, count - taken);
      arena.idle_bytes += bag->idle_bytes();
      set_listed(arena, *bag, bag->free_count != 0);
    } else if (stock.fresh != nullptr) {
      taken += stock.fresh->take_fresh(out + taken, count - taken, random);
      if (taken < count) stock.fresh = nullptr;
    } else if (!add_bag(arena_index, size_class, random)) {
      break;
    }
  }
  publish_idle(arena);
  return taken;
}

void SlotReturn::flush() {
  while (count_ != 0) {
    // A bag stays in its arena while any of its slots is out.
    const uint8_t index = slots_[0].bag().arena;
    Arena& arena = arenas[index];
    const os::Lock lock(arena.mutex);
    uint32_t others = 0;
    for (const SlotRef slot : std::span(slots_, count_)) {
      Bag& bag = slot.bag();
      if (bag.arena != index) {
        slots_[others++] = slot;
      } else if (bag.put_back(slot.index())) [[likely]] {
        arena.idle_bytes += bag.stride;
        if (!bag.listed || bag.in_use <= bag.purge_at) [[unlikely]]
          reconsider(arena, bag);
      } else {
        report_double_free(bag.block_at(slot.index()), Noticed::kAtReuse);
      }
    }
    publish_idle(arena);
    count_ = others;
  }
}

void purge_arenas() {
  for (Arena& arena : arenas_in_use()) {
    const os::Lock lock(arena.mutex);
    for (const Stock& stock : arena.stocks) {
      for (Bag* bag = stock.used.first(); bag != nullptr; bag = bag->link.next) purge(arena, *bag);
    }
    publish_idle(arena);
  }
}

void discard_around(size_t arena, std::span<const SlotRef> held) {
  const os::Lock lock(arenas[arena].mutex);
  const auto for_each = [&](auto visit) {
    for (const SlotRef slot : held) {
      if (slot.bag().arena == arena) visit(slot.bag(), slot.index());
    }
  };
  for_each([](Bag& bag, size_t index) { bag.lend(index); });
  for_each([](Bag& bag, size_t /*index*/) {
    if (std::exchange(bag.has_loans, false)) bag.discard_idle_units();
  });
  for_each([](Bag& bag, size_t index) { bag.end_loan(index); });
}

void check_arenas(size_t& budget) {
  for (Arena& arena : arenas_in_use()) {
    if (!arena.mutex.try_lock()) continue;
    for (const Stock& stock : arena.stocks) {
      for (Bag* bag = stock.used.first(); bag != nullptr && budget > 0; bag = bag->link.next) {
        bag->check_free_slots(Noticed::kAtExit);
        budget -= smaller(budget, bag->idle_bytes());
      }
    }
    arena.mutex.unlock();
  }
}

void arenas_at_fork(os::ForkStep step) {
  for (Arena& arena : arenas_in_use()) os::hold_across_fork(arena.mutex, step);
}

}  // namespace secheap::heap
