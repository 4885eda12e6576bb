#pragma once

#include "heap/alias/fork_copies.h"
#include "heap/reclaim/reclaimer.h"
#include "heap/sweep/sweeper.h"

namespace secheap::heap {

// A whole heap. The process has one, and a test may make more. They share only what belongs to the address
// space: the page map, the class map, the keys, and the budgets of mappings.
struct Heap {
  void start();
  void at_fork(os::ForkStep step);
  // Reports writes to freed blocks that were never used again. It reads a bounded amount, and waits for no
  // lock.
  void check_at_exit();
  // Ends the process if an invariant is broken. No other thread may be in a call.
  void verify();

  Regions regions;
  BagPool bags{regions};
  SpanHeap spans{regions};
  HugeHeap huge{regions};
  alias::AliasHeap aliases{regions};
  alias::ForkCopies fork_copies{aliases};
  Threads threads{bags};
  Partitions partitions{regions, threads};
  Reclaimer reclaimer{regions.usage, bags, threads, spans, huge, partitions};
  Sweeper sweeper{regions, threads, spans, huge, partitions};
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
