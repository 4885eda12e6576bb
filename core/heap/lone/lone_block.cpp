#include "heap/lone/lone_block.h"

#include <initializer_list>

#include "heap/alias/alias_heap.h"
#include "heap/region/single_use_space.h"
#include "heap/region/canary.h"
#include "heap/region/diagnosis.h"
#include "heap/reclaim/activity.h"
#include "heap/region/guards.h"
#include "heap/spans/span_heap.h"
#include "heap/cache/thread_cache.h"
#include "heap/lone/warm_pages.h"
#include "os/lock.h"
#include "os/placement.h"
#include "os/system.h"
#include "os/zero.h"

namespace secheap::heap {
namespace {

using os::kPageSize;

constexpr size_t kLargestRequest = SIZE_MAX / 2 - 4 * kMiB;
constexpr size_t kMostQuarantined = 1024;

constinit std::atomic<size_t> live_samples{0};

class LoneBlock final : public Region {
 public:
  // False when memory has run out.
  bool map(const Request& request, size_t headroom);
  void unmap();

  [[nodiscard]] char* start() const { return start_; }

  [[nodiscard]] Block find(const void* /*address*/) const override {
    const bool live = live_.load(std::memory_order_acquire);
    return {live ? BlockState::kLive : BlockState::kFreed,
            owner_,
            start_,
            size_.load(std::memory_order_relaxed),
            stacks_,
            static_cast<size_t>(body_end_ - start_),
            canary_,
            reported_.load(std::memory_order_relaxed)};
  }
  [[nodiscard]] Block next_block(Owner owner, const void* after) const override {
    return after == nullptr && owner == owner_ ? find(start_) : Block{};
  }
  void retire(ThreadCache& cache, const Block& block, Retirement retirement) override;
  bool resize(const Block& block, size_t size, bool insist) override;
  void mark_reported(const Block& /*block*/) override { reported_.store(true, std::memory_order_relaxed); }
  void move_contents(const Block& block, char* to, size_t size) override;

 private:
  enum class Fence : uint8_t { kLight, kUncommitted, kNone };

  [[nodiscard]] char* body() const { return align_down(start_ - 1, kPageSize); }
  [[nodiscard]] size_t body_size() const { return static_cast<size_t>(body_end_ - body()); }
  bool reserve();
  bool open_body();
  void close(char* from, char* to) const;

  char* base_ = nullptr;
  size_t reserved_ = 0;
  char* start_ = nullptr;
  char* body_end_ = nullptr;  // The body is the pages that are accessible.
  std::atomic<size_t> size_{0};
  std::atomic<bool> live_{false};
  std::atomic<bool> reported_{false};
  bool sampled_ = false;
  bool warm_ = false;
  bool in_alias_space_ = false;
  Fence fence_ = Fence::kNone;
  uint8_t canary_ = 0;
  Owner owner_ = 0;
  Stacks stacks_;
};

struct HeldAddresses {
  LoneBlock* block;
  size_t cost;

  [[nodiscard]] size_t charge() const { return cost; }
};

constinit os::Mutex lone_mutex;
constinit Quarantine<HeldAddresses> lone_quarantines[2];  // Huge, and sampled.

// In audit mode freed blocks keep their memory, so then too there is less to spend.
size_t address_budget() {
  return os::address_space_is_scarce() || is_auditing() ? 64 * kMiB
                                                        : static_cast<size_t>(uint64_t{4096} * kMiB - kMiB);
}

void let_go(const HeldAddresses& held) {
  delist(*held.block);
  held.block->unmap();
  os::destroy(held.block);
}

// With light guards the whole reservation is one writable mapping, which the kernel merges with its
// neighbours.
bool LoneBlock::open_body() {
  const auto lead = static_cast<size_t>(body() - base_);
  const size_t trail = reserved_ - lead - body_size();
  if (next_guard_is_light() && active_options().guard_pages != 0) {
    if (!os::commit(base_, reserved_)) return false;
    fence_ = Fence::kLight;
    if (os::guard(base_, lead, true) && os::guard(body_end_, trail, true)) return true;
    if (!os::decommit(base_, reserved_)) return false;
  }
  fence_ = take_guard(GuardNeed::kRequired) ? Fence::kUncommitted : Fence::kNone;
  return fence_ == Fence::kUncommitted ? os::commit(body(), body_size()) : os::commit(base_, reserved_);
}

bool LoneBlock::reserve() {
  if (alias::in_use()) {
    const size_t sheets = align_up(reserved_, alias::kSheetSize);
    base_ = alias::take_addresses(sheets);
    in_alias_space_ = base_ != nullptr;
    if (in_alias_space_) reserved_ = sheets;
  }
  if (!in_alias_space_ && !alias::in_use()) base_ = os::reserve_in(os::Zone::kLoneBlocks, reserved_);
  return base_ != nullptr;
}

bool LoneBlock::map(const Request& request, size_t headroom) {
  const size_t most = align_up(request.size + 8, request.alignment) + request.alignment;
  reserved_ = align_up(align_up(most, kPageSize) + 3 * kPageSize + headroom, os::kGranule);
  if (!reserve()) return false;
  count_mapped(static_cast<ptrdiff_t>(reserved_));

  const size_t spare_pages = (reserved_ - headroom - align_up(most, kPageSize)) / kPageSize - 2;
  const char* end =
      base_ + align_up(most, kPageSize) + kPageSize * (1 + (request.draw & 0xFFFF) % spare_pages);
  start_ = align_down(end - larger<size_t>(request.size + 1, 8), request.alignment);
  if (request.page_offset != 0) start_ = align_down(start_ - 1, kPageSize) + request.page_offset;
  body_end_ = align_up(start_ + request.size + 1, kPageSize);
  size_.store(request.size, std::memory_order_relaxed);
  sampled_ = request.sampled;
  canary_ = first_canary_byte(request.draw);
  owner_ = request.owner;
  stacks_.allocated = request.allocated_at;
  if (in_alias_space_) alias::claim(base_, reserved_, this);
  if (!open_body() || (!in_alias_space_ && !page_map.set(base_, reserved_, this))) {
    unmap();
    return false;
  }
  warm_ = !request.growing && take_warm(body(), body_size());
  Canary(find(start_)).place();
  count_in_use(body_end_ - body());
  live_.store(true, std::memory_order_release);
  return true;
}

void LoneBlock::unmap() {
  if (page_map.find(base_) == this) page_map.set(base_, reserved_, nullptr);
  if (in_alias_space_) {
    alias::disclaim(base_, reserved_);
    alias::retire_addresses(base_, reserved_);
  } else {
    os::release(base_, reserved_);
  }
  if (fence_ == Fence::kUncommitted) return_guards(1);
  count_mapped(-static_cast<ptrdiff_t>(reserved_));
}

void LoneBlock::close(char* from, char* to) const {
  const auto size = static_cast<size_t>(to - from);
  if (fence_ == Fence::kNone) {
    os::discard(from, size);
  } else if (fence_ == Fence::kUncommitted || !os::guard(from, size, true)) {
    os::decommit(from, size);
  }
}

void LoneBlock::retire(ThreadCache& cache, const Block& block, Retirement retirement) {
  if (!live_.exchange(false)) {
    report_double_free(block, Noticed::kAtFree);
    return;
  }
  stacks_.freed = retirement.freed_at;
  count_in_use(body() - body_end_);
  if (sampled_) live_samples.fetch_sub(1, std::memory_order_relaxed);
  if (warm_) return_guards(1);
  if (!is_auditing() && !is_altered()) keep_warm(body(), body_size());
  if (is_auditing()) {
    os::protect(body(), body_size(), os::Access::kNone);
  } else if (!os::decommit(base_, reserved_)) {
    os::zero_and_discard(body(), body_size());
  }

  // Costs are in sixteenths, so that their sum fits into 32 bits.
  const size_t budget = address_budget();
  const HeldAddresses held{this, smaller(larger(reserved_, budget / kMostQuarantined), budget) / 16};
  const bool holds = active_options().quarantine != 0 || active_options().reuse_delay != 0;
  const os::Lock lock(lone_mutex);
  Quarantine<HeldAddresses>& quarantine = lone_quarantines[sampled_ ? 1 : 0];
  if (!holds || !quarantine.make_room()) {
    let_go(held);
    return;
  }
  quarantine.add(held, held.charge());
  if (quarantine.is_due()) quarantine.release(cache.random, {budget / 32, budget / 16}, let_go);
}

bool LoneBlock::resize(const Block& block, size_t size, bool insist) {
  if (size >= reserved_ - kPageSize - static_cast<size_t>(start_ - base_)) return false;
  if (!insist && (sampled_ || size < smaller(block.size / 2, kLargestSpanRequest))) return false;
  char* end = align_up(start_ + size + 1, kPageSize);
  if (end > body_end_ && fence_ != Fence::kNone &&
      !os::unguard(body_end_, static_cast<size_t>(end - body_end_)))
    return false;
  move_canary(block, size, static_cast<size_t>(end - start_));
  if (end < body_end_) close(end, body_end_);
  count_in_use(end - body_end_);
  body_end_ = end;
  size_.store(size, std::memory_order_relaxed);
  return true;
}

void LoneBlock::move_contents(const Block& block, char* to, size_t size) {
  const Block target = page_map.find(to)->find(to);
  char* target_body = align_down(to - 1, kPageSize);
  // Only a lone block can be this large. In audit mode the old one has to keep its contents.
  if (size > block.size && size > kLargestSpanRequest && to - target_body == start_ - body() &&
      !is_auditing() && !is_altered()) {
    Canary(block).erase();
    const bool moved =
        os::move_pages(body(), body_size(), target_body, static_cast<size_t>(to + target.room - target_body));
    Canary(target).place_keeping_contents();
    if (moved) return;
  }
  Region::move_contents(block, to, size);
}

}  // namespace

bool may_sample() {
  return active_options().guard_pages != 0 &&
         live_samples.load(std::memory_order_relaxed) < (guards_are_light() ? 16384 : 4096);
}

char* allocate_lone_block(const Request& request) {
  if (request.size > kLargestRequest || request.alignment > kLargestRequest - request.size) return nullptr;
  const size_t headroom =
      request.growing && !os::address_space_is_scarce() ? align_up(request.size / 2, os::kGranule) : 0;
  for (const size_t extra : {headroom, size_t{0}}) {
    auto* block = os::create<LoneBlock>();
    if (block == nullptr) break;
    if (block->map(request, extra)) {
      if (request.sampled) live_samples.fetch_add(1, std::memory_order_relaxed);
      enlist(*block);
      return block->start();
    }
    os::destroy(block);
    if (extra == 0) break;
  }
  return nullptr;
}

void drain_lone_quarantine() {
  const os::Lock lock(lone_mutex);
  for (Quarantine<HeldAddresses>& quarantine : lone_quarantines) quarantine.drain(let_go);
}

void lone_blocks_at_fork(os::ForkStep step) { os::hold_across_fork(lone_mutex, step); }

}  // namespace secheap::heap
