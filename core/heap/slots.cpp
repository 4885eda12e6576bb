#include "heap/slots.h"

#include "heap/canary.h"
#include "heap/class_map.h"
#include "heap/diagnosis.h"
#include "heap/fetch.h"
#include "heap/threads.h"
#include "quarantine/scrub.h"

namespace secheap::heap {
namespace {

char* allocate_from_pool(ThreadCache& cache, size_t size_class, const Request& request) {
  Pool& pool = cache.pools[size_class];
  Pool::Pick pick{};
  for (;;) {
    if (!pool.is_ready() && !pool.make_ready(cache.arena, size_class, cache.random)) return nullptr;
    pick = pool.pick();
    fetch_ends(pool.later_pick(), request.size);
    pool.advance();
    if ((pick.record->word.load(std::memory_order_relaxed) & kLiveBit) == 0) break;
    // Two threads freed it at the same moment, and so it was queued twice.
    report_double_free(bag_of(pick.slot).find(pick.slot), Noticed::kAtReuse);
  }

  Bag& bag = bag_of(pick.slot);
  const auto index = static_cast<size_t>(pick.record - &bag.record(0));
  bag.check_free_slot(index, Noticed::kAtReuse);
  if (request.zeroed && !freed_bytes_must_be_zero()) wipe(pick.slot, request.size);
  if (SlotNotes* notes = bag.notes(index)) *notes = {{request.allocated_at, 0}, kNoChecksum};
  bag.note_owner(request.owner);
  const uint8_t canary = first_canary_byte(request.draw);
  Canary(pick.slot, request.size, bag.stride - 1, canary).place();
  pick.record->set_live(request.size, canary, request.owner);
  return pick.slot;
}

}  // namespace

size_t class_for(const Request& request) {
  if (request.size > kLargestSlotRequest) return kClassCount;
  size_t size_class =
      request.alignment > kMinAlignment ? class_of(request.size) : serving_class(request.size);
  while (size_class < kClassCount && alignment_of(size_class) < request.alignment) ++size_class;
  return size_class;
}

char* allocate_slot(ThreadCache& cache, size_t size_class, const Request& request) {
  if (cache.may_have_candidates(size_class)) return allocate_from_pool(cache, size_class, request);
  const CacheLease shared(size_t{cache.arena});
  return allocate_from_pool(*shared, size_class, request);
}

}  // namespace secheap::heap
