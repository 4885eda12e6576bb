#include "heap/alias/alias_heap.h"

namespace secheap::heap::alias {

void AliasHeap::start(size_t arena_count) {
  if (active_options().aliases == 0) return;
  auto* arenas = static_cast<AliasArena*>(os::allocate_metadata(arena_count * sizeof(AliasArena)));
  if (arenas == nullptr) return mapping_budget.fall_back("there is no memory for its records");
  for (size_t index = 0; index < arena_count; ++index) new (arenas + index) AliasArena(regions_, arena_count);
  arenas_ = {arenas, arena_count};
}

char* AliasHeap::allocate(size_t thread_number, const Request& request, Random& random) {
  char* block = request.size == 0 ? empty_blocks.allocate(request)
                                  : arenas_[thread_number % arenas_.size()].allocate(request, random);
  if (block == nullptr) mapping_budget.fall_back("the system refused memory for aliases");
  return block;
}

void AliasHeap::verify() {
  for (AliasArena& arena : arenas_) arena.verify();
}

void AliasHeap::at_fork(os::ForkStep step) {
  for (AliasArena& arena : arenas_) os::hold_across_fork(arena.mutex, step);
  empty_blocks.at_fork(step);
}

}  // namespace secheap::heap::alias
