#include "heap/cache/thread_cache.h"

#include "heap/slots/bag_stock.h"
#include "heap/region/canary.h"
#include "heap/cache/threads.h"
#include "os/keys.h"

namespace secheap::heap {
namespace {

// Past this, threads share the candidates of their arena.
constexpr size_t kCandidateBudget = kIs64Bit ? 256 * kMiB : 48 * kMiB;

constinit std::atomic<size_t> candidate_bytes{0};

uint32_t gap_to_next_sample(Random& random) {
  const size_t rate = active_options().sample_rate;
  return rate == 0 ? 0 : random.below(2 * rate - 1);
}

}  // namespace

void ThreadCache::rekey() {
  os::rekey(random);
  if (native != nullptr) native->rekey();
  canaries_left = 0;
  until_sample = gap_to_next_sample(random);
  changing.begin();
  for (Pool& pool : pools) pool.redraw(random);
  changing.end();
}

uint32_t ThreadCache::draw(bool& sample) {
  sample = false;
  if (canaries_left == 0) {
    uint32_t count = sizeof canaries;
    if (active_options().sample_rate != 0) {
      sample = until_sample == 0;
      if (sample) {
        until_sample = gap_to_next_sample(random);
        return random.next();
      }
      count = smaller(count, until_sample);
      until_sample -= count;
    }
    random.fill(canaries);
    for (uint32_t& four : canaries) four |= 0x01010101U * kCanaryMark;
    canaries_left = count;
  }
  --canaries_left;
  return random.next();
}

bool ThreadCache::may_have_candidates(size_t size_class) {
  if (is_shared || is_reserved[size_class]) return true;
  const size_t bytes = Pool::reserved_bytes(size_class);
  if (candidate_bytes.load(std::memory_order_relaxed) + bytes > kCandidateBudget) return false;
  candidate_bytes.fetch_add(bytes, std::memory_order_relaxed);
  reserved += bytes;
  is_reserved[size_class] = true;
  return true;
}

void ThreadCache::dispose_of(SlotRef slot) {
  const size_t size_class = slot.bag().size_class;
  if (active_options().quarantine == 0) {
    Pool& pool = pools[size_class];
    if (pool.has_room() || pool.make_room(size_class)) {
      pool.enqueue(slot);
      return;
    }
  } else if (Quarantine<SlotRef>& quarantine = quarantine_for(size_class); quarantine.make_room()) {
    quarantine.add(slot, slot.charge());
    if (!quarantine.is_due()) return;
    SlotReturn give_back;
    quarantine.release(random, configured_range(thread_count()), [&](SlotRef leaver) { give_back(leaver); });
    return;
  }
  SlotReturn give_back;
  give_back(slot);
}

void ThreadCache::dissolve_pools() {
  for (Pool& pool : pools) pool.dissolve();
  forget_reservation(*this);
  reserved = 0;
  for (bool& flag : is_reserved) flag = false;
}

void ThreadCache::drain_quarantines() {
  SlotReturn give_back;
  for (Quarantine<SlotRef>& quarantine : quarantines)
    quarantine.drain([&](SlotRef slot) { give_back(slot); });
}

void ThreadCache::check_freed_slots(Noticed noticed) {
  for (Quarantine<SlotRef>& quarantine : quarantines) {
    for (const SlotRef slot : quarantine) slot.bag().check_free_slot(slot.index(), noticed);
  }
  for (Pool& pool : pools) pool.check_slots(noticed);
}

void forget_reservation(const ThreadCache& cache) {
  candidate_bytes.fetch_sub(cache.reserved, std::memory_order_relaxed);
}

}  // namespace secheap::heap
