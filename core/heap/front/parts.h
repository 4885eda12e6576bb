#pragma once

#include "heap/alias/alias_heap.h"
#include "heap/reclaim/reclaimer.h"
#include "heap/sweep/sweeper.h"
#include "quarantine/delayed_frees.h"

namespace secheap::heap {

// A whole heap. The process has one, and a test may make more. They share only what belongs to the address
// space: the page map, the class map, the keys, and the budgets of mappings.
struct Heap {
  void start() {
    aliases.start(arena_limit());
    threads.start();
    sweeper.start();
  }

  // In the order of os::Rank.
  void at_fork(os::ForkStep step) {
    if (step == os::ForkStep::kBefore) partitions.at_fork(step);
    threads.at_fork(step);
    sweeper.at_fork(step);
    reclaimer.at_fork(step);
    threads.arenas.at_fork(step);
    aliases.at_fork(step);
    partitions.for_each_pool([step](BagPool& /*pool*/, SpanHeap& heap) { heap.at_fork(step); });
    huge.at_fork(step);
    partitions.for_each_pool([step](BagPool& pool, SpanHeap& /*heap*/) { pool.at_fork(step); });
    single_use_space.at_fork(step);
    huge.page_cache.at_fork(step);
    regions.at_fork(step);
    delayed_frees.at_fork(step);
    if (step != os::ForkStep::kBefore) partitions.at_fork(step);
  }

  // Reports writes to freed blocks that were never used again. It reads a bounded amount, and waits for no
  // lock.
  void check_at_exit() {
    constexpr size_t kMostBytes = 8 * kMiB;
    delayed_frees.check_all(Noticed::kAtExit);
    threads.check_at_exit();
    size_t budget = kMostBytes;
    threads.arenas.for_each([&budget](Arena& arena, size_t /*index*/) { arena.check_at_exit(budget); });
    bags.check_at_exit(budget);
    budget = kMostBytes;
    spans.check_at_exit(budget);
    partitions.for_each([&budget](Partition& partition) {
      partition.bags.check_at_exit(budget);
      partition.spans.check_at_exit(budget);
    });
  }

  // Ends the process if an invariant is broken. No other thread may be in a call.
  void verify() {
    threads.verify();
    partitions.for_each_pool([](BagPool& pool, SpanHeap& heap) {
      pool.verify();
      heap.verify();
    });
    huge.verify();
    aliases.verify();

    size_t live_bytes = 0;
    regions.for_each([&live_bytes](const Region& region) {
      for (Owner owner = 0; owner < 4; ++owner) {
        for (Block block = region.next_block(owner, nullptr); block.is_live();
             block = region.next_block(owner, block.start)) {
          SECHEAP_REQUIRE(region_at(block.start) == &region && block.size <= block.room);
          SECHEAP_REQUIRE(!block.has_canaries() || Canary(block).is_whole());
          live_bytes += block.size;
        }
      }
    });
    // Windows has more owners.
    SECHEAP_REQUIRE(os::kIsWindows || live_bytes == threads.live_bytes());
  }

  Regions regions;
  BagPool bags{regions};
  SpanHeap spans{regions};
  HugeHeap huge{regions};
  alias::AliasHeap aliases{regions};
  alias::ForkCopies fork_copies{aliases};
  Threads threads{bags};
  Partitions partitions{bags, spans, threads};
  Reclaimer reclaimer{regions.usage, threads, spans, huge, partitions};
  Sweeper sweeper{regions, threads, huge, partitions};
  DelayedFrees delayed_frees;
  std::atomic<size_t> leaked_bytes{0};
};

// heap::start() constructs the process's heap here. MSVC cannot initialise reference members at compile time,
// and the hook DLL runs no static constructors.
union HeapStorage {
  constexpr HeapStorage() : unused{} {}

  char unused;
  Heap heap;
};

inline constinit HeapStorage heap_storage;
inline constexpr Heap& process_heap = heap_storage.heap;

}  // namespace secheap::heap
