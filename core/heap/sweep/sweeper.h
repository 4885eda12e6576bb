// Releases a freed block only after a search has found no pointer to it.
//
//   quarantine ──► waiting ──► collection set ──► no pointer found ──► reusable
//                     ▲               │
//                     └─── pinned ◄───┘
#pragma once

#include "heap/cache/partitions.h"
#include "heap/huge/huge_heap.h"
#include "heap/sweep/search.h"

namespace secheap::heap {

class Sweeper {
 public:
  constexpr Sweeper(Regions& regions, Threads& threads, HugeHeap& huge, Partitions& partitions)
      : regions_(regions), threads_(threads), huge_(huge), partitions_(partitions) {}

  // For active_options().
  void start();

  // At the end of each slow call, with no lock held but the cache's. The sweep has no thread of its own.
  SECHEAP_INLINE void run_if_due(const ThreadCache& cache) {
    if (regions_.usage.waiting() >= next_look_.load(std::memory_order_relaxed)) [[unlikely]]
      look(cache);
  }

  // A whole sweep, if at least so many bytes are waiting. False if there was none.
  bool sweep_now(size_t fewest_bytes);

  // Runs `action` while no signal of a sweep is under way.
  template <class Action>
  auto between_pauses(Action action) {
    const os::Lock lock(mutex_);
    return action();
  }

  void at_fork(os::ForkStep step);

 private:
  // Calls visit(part) under its lock, for each part that has waiting blocks.
  template <class Visit>
  void for_each_part(Visit visit);

  void look(const ThreadCache& cache);
  void advance(size_t live_bytes);
  [[nodiscard]] size_t threshold(size_t live_bytes) const;
  void begin_collection(bool beside_threads);
  bool finish_collection();
  void purge_waiting(size_t bytes);
  void postpone(os::SafepointFailure failure);
  void give_up(std::string_view cause);

  Regions& regions_;
  Threads& threads_;
  HugeHeap& huge_;
  Partitions& partitions_;
  // Waiting bytes.
  alignas(kCacheLine) std::atomic<size_t> next_look_{SIZE_MAX};
  std::atomic<size_t> overdue_at_{SIZE_MAX};

  os::RankedMutex<os::Rank::kSweeper> mutex_;
  Search* search_ = nullptr;
  bool is_collecting_ = false;
  size_t collection_bytes_ = 0;
  size_t pinned_ = 0;
  size_t purged_ = 0;
  size_t threshold_ = 0;
  size_t live_bytes_ = 0;
  Search::Outcome last_;
  size_t failures_ = 0;  // In a row.
  bool has_warned_ = false;
};

}  // namespace secheap::heap
