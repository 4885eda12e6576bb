#include "heap/huge/huge_heap.h"

#include <utility>

#include "heap/region/diagnosis.h"
#include "heap/region/disposal.h"
#include "heap/region/guards.h"
#include "os/system.h"

namespace secheap::heap {
namespace {

constexpr size_t kLargestRequest = SIZE_MAX / 2 - 4 * kMiB;
constexpr size_t kMostQuarantined = 1024;

// In audit mode freed blocks keep their memory, so then too there is less to spend.
size_t address_budget() {
  return os::address_space_is_scarce() || violation_policy().keeps_freed_contents
             ? 64 * kMiB
             : static_cast<size_t>(uint64_t{4096} * kMiB - kMiB);
}

// Outside audit mode a freed block has no pages. So in 64 bits the newest cost only their share of the page
// map.
size_t most_for_newest() {
  constexpr auto kMostAddresses = static_cast<size_t>(uint64_t{160} * 1024 * kMiB - 1);
  if (active_options().quarantine == 0) return 0;
  return kIs64Bit && !violation_policy().keeps_freed_contents
             ? smaller(os::memory_limit() / 16, kMostAddresses)
             : configured_range().most_for_newest;
}

}  // namespace

bool HugeHeap::may_sample(uint32_t draw) const {
  const size_t most = guard_budget.has_light_guards() ? 16384 : 4096;
  // A rehearsal without aliases samples every block, and would leave no room for later ones.
  const bool is_thinned = violation_policy().samples_densely && (draw >> 16) % 16 != 0;
  return active_options().guard_pages != 0 &&
         live_samples_.load(std::memory_order_relaxed) < (is_thinned ? most / 4 : most);
}

HugeBlock* HugeHeap::create(const Request& request) {
  auto* huge = os::create<HugeBlock>();
  if (huge == nullptr || huge->map(request, page_cache)) return huge;
  dispose_of(*huge);
  return nullptr;
}

char* HugeHeap::allocate(Request request) {
  if (request.size > kLargestRequest || request.alignment > kLargestRequest - request.size) return nullptr;
  if (request.sampled) request.headroom = 0;
  const Growth growth = request.headroom != 0 ? Growth::kBuffers : Growth::kHugeBlocks;
  HugeBlock* huge = create(request);
  while (huge == nullptr && request.headroom != 0) {
    request.headroom = request.headroom < kMiB ? 0 : request.headroom / 8;
    huge = create(request);
  }
  if (huge == nullptr) return nullptr;
  if (request.sampled) live_samples_.fetch_add(1, std::memory_order_relaxed);
  regions_.usage.count_mapped(static_cast<ptrdiff_t>(huge->reserved()));
  regions_.usage.count_in_use(static_cast<ptrdiff_t>(huge->body_size()));
  if (!huge->has_cached_pages()) regions_.usage.count_growth(growth, huge->body_size());
  regions_.add(*huge);
  return huge->start();
}

bool HugeHeap::resize(HugeBlock& huge, const Block& block, size_t size, bool must_stay) {
  const size_t before = huge.body_size();
  if (!huge.resize(block, size, must_stay)) return false;
  if (huge.body_size() != before)
    regions_.usage.count_in_use(static_cast<ptrdiff_t>(huge.body_size() - before));
  if (huge.body_size() > before) regions_.usage.count_growth(Growth::kBuffers, huge.body_size() - before);
  return true;
}

void HugeHeap::retire(HugeBlock& huge, const Block& block, Deallocation deallocation, Random& random) {
  if (!huge.mark_freed(deallocation.freed_at)) {
    report_double_free(block, Noticed::kAtFree);
    return;
  }
  if (huge.is_sampled()) live_samples_.fetch_sub(1, std::memory_order_relaxed);
  regions_.usage.count_in_use(-static_cast<ptrdiff_t>(huge.body_size()));
  huge.close_body(page_cache);
  regions_.usage.note_change();
  if (deallocation.leak) return;

  // Costs are in sixteenths, so that their sum fits into 32 bits.
  const size_t budget = address_budget();
  const HeldAddresses held{&huge, larger(huge.reserved(), budget / kMostQuarantined) / 16};
  const bool holds = active_options().quarantine != 0 || active_options().reuse_delay != 0;
  const os::Lock lock(mutex_);
  Quarantine<HeldAddresses>& quarantine = quarantines_[huge.is_sampled() ? 1 : 0];
  if (!holds || !quarantine.make_room()) return release(held);
  quarantine.add(held, held.charge());
  if (quarantine.is_due())
    quarantine.release(random, {budget / 32, budget / 16, most_for_newest() / 16},
                       [this](const HeldAddresses& released) { release(released); });
}

void HugeHeap::release(const HeldAddresses& held) {
  HugeBlock* huge = held.block;
  if (!regions_.is_sweeping) return destroy(*huge);
  // Addresses without memory are cheap, where there are many.
  const bool is_dear = os::address_space_is_scarce() || violation_policy().keeps_freed_contents;
  huge->waiting_charge = is_dear ? huge->reserved() : huge->reserved() / 256 + os::kPageSize;
  waiting_.push_back(huge);
  ++newly_waiting_;
  regions_.usage.count_waiting(static_cast<ptrdiff_t>(huge->waiting_charge));
}

void HugeHeap::begin_collection(CollectionSet& set) {
  const os::Lock lock(mutex_);
  newly_waiting_ = 0;
  for (HugeBlock* huge = waiting_.first(); huge != nullptr; huge = huge->waiting_link.next) {
    huge->is_unmarked = true;
    set.add(huge->reservation(), huge->waiting_charge);
  }
}

size_t HugeHeap::end_collection() {
  const os::Lock lock(mutex_);
  size_t bytes = 0;
  for (HugeBlock *huge = waiting_.first(), *next = nullptr; huge != nullptr; huge = next) {
    next = huge->waiting_link.next;
    if (!std::exchange(huge->is_unmarked, false)) continue;
    waiting_.remove(huge);
    bytes += huge->waiting_charge;
    destroy(*huge);
  }
  regions_.usage.count_waiting(-static_cast<ptrdiff_t>(bytes));
  return bytes;
}

void HugeHeap::destroy(HugeBlock& huge) {
  if (huge.is_leaked()) return;
  regions_.remove(huge);
  regions_.usage.count_mapped(-static_cast<ptrdiff_t>(huge.reserved()));
  huge.unmap();
  dispose_of(huge);
}

void HugeHeap::drain() {
  const os::Lock lock(mutex_);
  for (Quarantine<HeldAddresses>& quarantine : quarantines_)
    quarantine.drain([this](const HeldAddresses& held) { release(held); });
}

void HugeHeap::verify() {
  const os::Lock lock(mutex_);
  for (Quarantine<HeldAddresses>& quarantine : quarantines_) {
    for (const HeldAddresses& held : quarantine) {
      SECHEAP_REQUIRE(region_at(held.block->start()) == held.block);
      SECHEAP_REQUIRE(find(held.block->start()).state == BlockState::kFreed);
    }
  }
}

}  // namespace secheap::heap
