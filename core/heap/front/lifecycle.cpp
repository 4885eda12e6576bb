#include "heap/front/lifecycle.h"

#include "heap/front/parts.h"
#include "heap/region/altered_pages.h"
#include "heap/region/disposal.h"
#include "heap/region/guards.h"
#include "heap/slots/class_map.h"
#include "heap/slots/neighbours.h"
#include "os/system.h"

namespace secheap::heap {

void start(void (*on_new_thread)()) {
  os::entropy(&canary_keys.value, sizeof canary_keys.value);
  canary_keys.value.multiplier |= 1;
  canary_keys.seal();
  page_map.fence();
  guard_budget.start();
  if (active_options().aliases != 0) mapping_budget.start();
  class_map.start();
  set_thread_hook(on_new_thread);
  (new (&process_heap) Heap)->start();
}

void at_fork(os::ForkStep step) {
  process_heap.at_fork(step);
  neighbours_at_fork(step);
  disposal_at_fork(step);
}

void end_thread() { process_heap.threads.end_thread(); }

bool release_addresses() {
  if (own_cache() != nullptr && own_cache()->is_busy()) return false;
  const CacheLease busy(process_heap.threads);
  process_heap.reclaimer.release_addresses();
  if (process_heap.sweeper.sweep_now(1)) process_heap.reclaimer.trim();
  return true;
}

void release_all() {
  const CacheLease cache(process_heap.threads);
  process_heap.reclaimer.make_up_for(0, *cache, 0);
  single_use_space.release_idle_addresses();
}

bool mend_own_fault(const void* address) {
  const ThreadCache* cache = own_cache();
  const Block block = find(address);
  return cache != nullptr && block.start != nullptr && block.start == cache->current_block &&
         reopen_faulting_page(block, address);
}

void check_at_exit() {
  if (active_options().check_on_reuse != 0) process_heap.check_at_exit();
}

void verify_heap() { process_heap.verify(); }

}  // namespace secheap::heap
