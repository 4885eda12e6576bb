#include "heap/reclaim/reclaimer.h"

#include "heap/slots/bag_stock.h"
#include "heap/spans/span_heap.h"
#include "heap/cache/thread_cache.h"
#include "quarantine/scrub.h"

namespace secheap::heap {
namespace {

void rest_quiet_classes(ThreadCache& cache) {
  // Smaller classes hold too little.
  constexpr size_t kFirstClass = class_of(256);

  os::Array<SlotRef> slots;
  const auto gather = [&slots](SlotRef slot) {
    if (slots.make_room()) slots.push(slot);
  };
  bool rests[kClassCount] = {};
  for (size_t size_class = kFirstClass; size_class < kClassCount; ++size_class) {
    Pool& pool = cache.pools[size_class];
    rests[size_class] = cache.activity[size_class].is_due_to_rest(pool.served_bytes());
    if (rests[size_class]) pool.for_each_slot(gather);
  }
  if (slots.size() == 0) return;
  for (Quarantine<SlotRef>& quarantine : cache.quarantines) {
    for (const SlotRef slot : quarantine) {
      if (rests[slot.bag().size_class]) gather(slot);
    }
  }
  discard_around(cache.arena, {slots.begin(), slots.size()});
  slots.dispose();
}

}  // namespace

void rest_quiet_memory(ThreadCache& cache) {
  if (!wipes_freed_blocks()) return;
  rest_quiet_classes(cache);
  rest_span_quarantine();
}

}  // namespace secheap::heap
