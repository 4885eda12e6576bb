#include "heap/alias/alias_heap.h"

#include "config/active.h"
#include "heap/alias/alias_stock.h"
#include "heap/slots/bag_stock.h"
#include "heap/cache/thread_cache.h"

namespace secheap::heap::alias {
namespace {

constinit std::span<Arena> all_arenas;

}  // namespace

std::span<Arena> arenas() { return all_arenas; }

void start() {
  if (active_options().aliases == 0) return;
  start_budget();
  // Metadata comes zeroed, which is an Arena's first state.
  if (void* memory = os::allocate_metadata(arena_count() * sizeof(Arena))) {
    all_arenas = {static_cast<Arena*>(memory), arena_count()};
  } else {
    fall_back("there is no memory for its records");
  }
}

char* allocate(ThreadCache& cache, const Request& request) {
  char* block = all_arenas[cache.arena].allocate(request, cache.random);
  if (block == nullptr) fall_back("the system refused memory for aliases");
  return block;
}

void at_fork(os::ForkStep step) {
  for (Arena& arena : all_arenas) os::hold_across_fork(arena.mutex, step);
}

}  // namespace secheap::heap::alias
