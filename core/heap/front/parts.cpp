#include "heap/front/parts.h"

namespace secheap::heap {

void Heap::start() {
  aliases.start(arena_limit());
  threads.start();
  sweeper.start();
}

// In the order of os::Rank.
void Heap::at_fork(os::ForkStep step) {
  if (step == os::ForkStep::kBefore) partitions.at_fork(step);
  threads.at_fork(step);
  sweeper.at_fork(step);
  reclaimer.at_fork(step);
  threads.arenas.at_fork(step);
  aliases.at_fork(step);
  spans.at_fork(step);
  partitions.for_each([step](Partition& partition) { partition.spans.at_fork(step); });
  huge.at_fork(step);
  bags.at_fork(step);
  partitions.for_each([step](Partition& partition) { partition.bags.at_fork(step); });
  single_use_space.at_fork(step);
  huge.page_cache.at_fork(step);
  regions.at_fork(step);
  if (step != os::ForkStep::kBefore) partitions.at_fork(step);
}

void Heap::check_at_exit() {
  constexpr size_t kMostBytes = 8 * kMiB;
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

void Heap::verify() {
  threads.verify();
  bags.verify();
  spans.verify();
  partitions.for_each([](Partition& partition) {
    partition.bags.verify();
    partition.spans.verify();
  });
  huge.verify();
  aliases.verify();

  size_t live_bytes = 0;
  regions.for_each([&live_bytes](const Region& region) {
    for (Owner owner = 0; owner < 4; ++owner) {
      for (Block block = region.next_block(owner, nullptr); block.is_live();
           block = region.next_block(owner, block.start)) {
        SECHEAP_REQUIRE(region_at(block.start) == &region && block.size < block.room);
        SECHEAP_REQUIRE(!block.has_canaries() || Canary(block).is_whole());
        live_bytes += block.size;
      }
    }
  });
  // Windows has more owners.
  SECHEAP_REQUIRE(os::kIsWindows || live_bytes == threads.live_bytes());
}

}  // namespace secheap::heap
