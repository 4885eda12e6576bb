#include "heap/front/lifecycle.h"

#include "heap/alias/alias_heap.h"
#include "heap/region/single_use_space.h"
#include "heap/slots/bag_stock.h"
#include "heap/slots/bag_store.h"
#include "heap/region/canary.h"
#include "heap/slots/class_map.h"
#include "heap/region/guards.h"
#include "heap/front/heap.h"
#include "heap/lone/lone_block.h"
#include "heap/slots/neighbours.h"
#include "heap/spans/span_heap.h"
#include "heap/cache/threads.h"
#include "heap/lone/warm_pages.h"
#include "os/system.h"
#include "report/report.h"

namespace secheap::heap {
namespace {

constexpr size_t kBytesCheckedAtExit = 8 * kMiB;

void for_own_and_unowned_caches(void (*visit)(ThreadCache&), bool wait) {
  if (ThreadCache* own = own_cache(); own != nullptr && !own->is_shared) visit(*own);
  for_each_unowned_cache(visit, wait);
}

}  // namespace

void start(void (*on_new_thread)()) {
  os::entropy(&canary_keys.value, sizeof canary_keys.value);
  canary_keys.value.multiplier |= 1;
  canary_keys.seal();
  page_map.fence();
  start_guards();
  alias::start();
  start_class_map();
  start_threads(on_new_thread);
}

void at_fork(os::ForkStep step) {
  // In the order of the locks.
  threads_at_fork(step);
  arenas_at_fork(step);
  alias::at_fork(step);
  spans_at_fork(step);
  lone_blocks_at_fork(step);
  alias::space_at_fork(step);
  bag_store_at_fork(step);
  warm_pages_at_fork(step);
  neighbours_at_fork(step);
  regions_at_fork(step);
}

void release_addresses() {
  alias::release_idle_addresses();
  drain_lone_quarantine();
  trim();
}

bool reclaim_for(size_t size) {
  if (os::met_lock_limit()) warn_of_lock_limit();
  if (size > mapped_bytes() + 4 * kChunkSize && !os::address_space_is_scarce()) return false;
  if (size > SIZE_MAX / 2) return false;
  for_own_and_unowned_caches(
      [](ThreadCache& cache) {
        cache.changing.begin();
        cache.drain_quarantines();
        cache.dissolve_pools();
        cache.changing.end();
      },
      true);
  drain_span_quarantine();
  drain_lone_quarantine();
  trim();
  return true;
}

void warn_of_lock_limit() {
  static constinit std::atomic<bool> has_warned{false};
  if (has_warned.exchange(true)) return;
  warn(
      "the program locks its memory, and this heap needs more than RLIMIT_MEMLOCK allows; raise that "
      "(ulimit -l, LimitMEMLOCK=), or set profile=compat, which needs the least");
}

void trim() {
  purge_arenas();
  purge_idle_bags(SIZE_MAX);
  purge_free_spans(SIZE_MAX);
  drop_warm_pages(SIZE_MAX);
}

void check_at_exit() {
  if (active_options().check_on_reuse == 0) return;
  for_own_and_unowned_caches(
      [](ThreadCache& cache) {
        if (cache.changing.is_set()) return;
        cache.check_freed_slots(Noticed::kAtExit);
        if (cache.native != nullptr) cache.native->check_all();
      },
      false);
  check_span_quarantine();
  size_t budget = kBytesCheckedAtExit;
  check_arenas(budget);
  check_idle_bags(budget);
}

}  // namespace secheap::heap
