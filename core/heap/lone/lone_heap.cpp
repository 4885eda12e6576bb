#include "heap/lone/lone_heap.h"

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
  return os::address_space_is_scarce() || keeps_freed_contents()
             ? 64 * kMiB
             : static_cast<size_t>(uint64_t{4096} * kMiB - kMiB);
}

// Outside audit mode a freed block has no pages. So in 64 bits the newest cost only their share of the page
// map.
size_t most_for_newest() {
  constexpr auto kMostAddresses = static_cast<size_t>(uint64_t{160} * 1024 * kMiB - 1);
  if (active_options().quarantine == 0) return 0;
  return kIs64Bit && !keeps_freed_contents() ? smaller(os::memory_limit() / 16, kMostAddresses)
                                             : configured_range().most_for_newest;
}

}  // namespace

bool LoneHeap::may_sample(uint32_t draw) const {
  const size_t most = guard_budget.has_light_guards() ? 16384 : 4096;
  // A rehearsal without aliases samples every block, and would leave no room for later ones.
  const bool is_thinned = is_rehearsing() && (draw >> 16) % 16 != 0;
  return active_options().guard_pages != 0 &&
         live_samples_.load(std::memory_order_relaxed) < (is_thinned ? most / 4 : most);
}

LoneBlock* LoneHeap::create(const Request& request) {
  auto* lone = os::create<LoneBlock>();
  if (lone == nullptr || lone->map(request, warm)) return lone;
  dispose_of(*lone);
  return nullptr;
}

char* LoneHeap::allocate(Request request) {
  if (request.size > kLargestRequest || request.alignment > kLargestRequest - request.size) return nullptr;
  if (request.sampled) request.headroom = 0;
  const Growth growth = request.headroom != 0 ? Growth::kBuffers : Growth::kLoneBlocks;
  LoneBlock* lone = create(request);
  while (lone == nullptr && request.headroom != 0) {
    request.headroom = request.headroom < kMiB ? 0 : request.headroom / 8;
    lone = create(request);
  }
  if (lone == nullptr) return nullptr;
  if (request.sampled) live_samples_.fetch_add(1, std::memory_order_relaxed);
  regions_.usage.count_mapped(static_cast<ptrdiff_t>(lone->reserved()));
  regions_.usage.count_in_use(static_cast<ptrdiff_t>(lone->body_size()));
  if (!lone->is_warm()) regions_.usage.count_growth(growth, lone->body_size());
  regions_.enlist(*lone);
  return lone->start();
}

bool LoneHeap::resize(LoneBlock& lone, const Block& block, size_t size, bool insist) {
  const size_t before = lone.body_size();
  if (!lone.resize(block, size, insist)) return false;
  if (lone.body_size() != before)
    regions_.usage.count_in_use(static_cast<ptrdiff_t>(lone.body_size() - before));
  if (lone.body_size() > before) regions_.usage.count_growth(Growth::kBuffers, lone.body_size() - before);
  return true;
}

void LoneHeap::retire(LoneBlock& lone, const Block& block, Retirement retirement, Random& random) {
  if (!lone.mark_freed(retirement.freed_at)) {
    report_double_free(block, Noticed::kAtFree);
    return;
  }
  if (lone.is_sampled()) live_samples_.fetch_sub(1, std::memory_order_relaxed);
  regions_.usage.count_in_use(-static_cast<ptrdiff_t>(lone.body_size()));
  lone.close_body(warm);
  regions_.usage.note_change();
  if (retirement.leak) return;

  // Costs are in sixteenths, so that their sum fits into 32 bits.
  const size_t budget = address_budget();
  const HeldAddresses held{&lone, larger(lone.reserved(), budget / kMostQuarantined) / 16};
  const bool holds = active_options().quarantine != 0 || active_options().reuse_delay != 0;
  const os::Lock lock(mutex_);
  Quarantine<HeldAddresses>& quarantine = quarantines_[lone.is_sampled() ? 1 : 0];
  if (!holds || !quarantine.make_room()) return let_go(held);
  quarantine.add(held, held.charge());
  if (quarantine.is_due())
    quarantine.release(random, {budget / 32, budget / 16, most_for_newest() / 16},
                       [this](const HeldAddresses& leaver) { let_go(leaver); });
}

void LoneHeap::let_go(const HeldAddresses& held) {
  regions_.gate.pass(
      held.block, [this](LoneBlock* lone, Clearance clearance) { destroy(*lone, clearance); },
      [this](LoneBlock* lone) {
        // Addresses without memory are cheap, where there are many.
        const bool is_dear = os::address_space_is_scarce() || keeps_freed_contents();
        lone->waiting_charge = is_dear ? lone->reserved() : lone->reserved() / 256 + os::kPageSize;
        waiting_.push_back(lone);
        ++newly_waiting_;
        regions_.usage.count_waiting(static_cast<ptrdiff_t>(lone->waiting_charge));
      });
}

void LoneHeap::begin_trial(Docket& docket) {
  const os::Lock lock(mutex_);
  newly_waiting_ = 0;
  for (LoneBlock* lone = waiting_.first(); lone != nullptr; lone = lone->waiting_link.next) {
    lone->is_unseen = true;
    docket.add(lone->reservation(), lone->waiting_charge);
  }
}

size_t LoneHeap::end_trial() {
  const os::Lock lock(mutex_);
  size_t bytes = 0;
  for (LoneBlock *lone = waiting_.first(), *next = nullptr; lone != nullptr; lone = next) {
    next = lone->waiting_link.next;
    if (!std::exchange(lone->is_unseen, false)) continue;
    waiting_.remove(lone);
    bytes += lone->waiting_charge;
    Gate::pass(lone, [this](LoneBlock* cleared, Clearance clearance) { destroy(*cleared, clearance); });
  }
  regions_.usage.count_waiting(-static_cast<ptrdiff_t>(bytes));
  return bytes;
}

void LoneHeap::destroy(LoneBlock& lone, Clearance /*clearance*/) {
  if (lone.is_condemned()) return;
  regions_.delist(lone);
  regions_.usage.count_mapped(-static_cast<ptrdiff_t>(lone.reserved()));
  lone.unmap();
  dispose_of(lone);
}

void LoneHeap::drain() {
  const os::Lock lock(mutex_);
  for (Quarantine<HeldAddresses>& quarantine : quarantines_)
    quarantine.drain([this](const HeldAddresses& held) { let_go(held); });
}

void LoneHeap::verify() {
  const os::Lock lock(mutex_);
  for (Quarantine<HeldAddresses>& quarantine : quarantines_) {
    for (const HeldAddresses& held : quarantine) {
      SECHEAP_REQUIRE(region_at(held.block->start()) == held.block);
      SECHEAP_REQUIRE(find(held.block->start()).state == BlockState::kFreed);
    }
  }
}

}  // namespace secheap::heap
