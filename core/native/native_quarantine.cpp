#include "native/native_quarantine.h"

#include "os/keys.h"
#include "quarantine/scrub.h"
#include "report/recent_frees.h"
#include "report/report.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr size_t kLargestMiddle = 64 * kKiB;

constinit std::atomic<size_t> quarantine_count{0};

ThresholdRange current_range() { return configured_range(quarantine_count.load(std::memory_order_relaxed)); }

size_t lane_for(size_t size) {
  return size <= SmallBlock::kLargest ? 0 : 1 + static_cast<size_t>(size > kLargestMiddle);
}

// True if it was written.
bool check(const HeldBlock& block, Noticed noticed) {
  const char* written = find_write(block.start, block.size, block.checksum);
  if (written == nullptr) return false;
  Violation violation{Kind::kUseAfterFree, noticed, written, block.start, block.size, {0, block.freed_at}};
  violation.is_confined = true;
  report(violation);
  return true;
}

}  // namespace

void NativeQuarantine::Leavers::add(const HeldBlock& block) {
  if (blocks_.is_full() && gone_ != 0) {
    std::copy(begin(), end(), blocks_.begin());
    blocks_.truncate(size());
    gone_ = 0;
  }
  // Without memory for the queue the block is lost: the native heap must not be called under the lock.
  if (blocks_.make_room()) {
    blocks_.push(block);
  } else {
    held_set.erase(block.start);
  }
}

SECHEAP_INLINE HeldBlock NativeQuarantine::Leavers::take() {
  constexpr size_t kAhead = 8;
  if (size() > kAhead) {
    // A heap reads the headers on both sides of a block.
    const HeldBlock& later = begin()[kAhead];
    const size_t reach = smaller(later.size, SmallBlock::kLargest);
    for (size_t offset = 0; offset < reach + 8; offset += kCacheLine) prefetch(later.start - 8 + offset);
    prefetch(later.start + later.size);
    prefetch(held_set.word_of(later.start));
  }
  return blocks_[gone_++];
}

void NativeQuarantine::Leavers::dispose() {
  blocks_.dispose();
  gone_ = 0;
}

template <class Visit>
void NativeQuarantine::for_each(Visit visit, bool with_bins) {
  for (MergingQuarantine& lane : lanes_) lane.for_each(visit);
  small_.for_each(visit, with_bins);
  for (const HeldBlock& block : leavers_) visit(block);
}

NativeQuarantine* NativeQuarantine::create(Release to_heap, void* heap, bool shared,
                                           CanGoAlone can_go_alone) {
  auto* quarantine = os::create<NativeQuarantine>();
  if (quarantine == nullptr) return nullptr;
  quarantine->release_ = to_heap;
  quarantine->can_go_alone_ = can_go_alone;
  quarantine->heap_ = heap;
  quarantine->shared_ = shared;
  quarantine->usual_options_ =
      active_options().quarantine != 0 && freed_bytes_must_be_zero() && recorded_depth() == 0;
  os::rekey(quarantine->random_);
  quarantine_count.fetch_add(1, std::memory_order_relaxed);
  return quarantine;
}

void NativeQuarantine::destroy(NativeQuarantine* quarantine) {
  quarantine->for_each([](const HeldBlock& block) { held_set.erase(block.start); });
  for (MergingQuarantine& lane : quarantine->lanes_) lane.drain([](const HeldBlock&) {});
  quarantine->small_.drain([](const HeldBlock&) {});
  quarantine->leavers_.dispose();
  for (const char* block : quarantine->condemned_) held_set.erase(block);
  quarantine->condemned_.dispose();
  os::destroy(quarantine);
  quarantine_count.fetch_sub(1, std::memory_order_relaxed);
}

bool NativeQuarantine::holds(const void* block) { return held_set.contains(block); }

SECHEAP_NOINLINE void NativeQuarantine::hold_slowly(char* block, size_t size, bool reusable) {
  const Options& options = active_options();
  const auto insertion = options.quarantine != 0 ? held_set.insert(block) : HeldSet::kNoMemory;
  if (insertion == HeldSet::kAlreadyThere) {
    report_double_free(block, size);
    return;
  }
  const StackId freed_at = recorded_depth() != 0 ? record_stack(recorded_depth()) : 0;
  HeldBlock held = scrub(block, size, [&] {
    const Exclusive exclusive(*this);
    return lanes_[lane_for(size)].has_room_for_pages(size, current_range());
  });
  held.freed_at = freed_at & 0xFFFFFFF;
  if (insertion == HeldSet::kAdded) {
    if (admit(held, reusable)) return;
    held_set.erase(block);
  }
  Gate::pass(held, [this](const HeldBlock& cleared, Clearance clearance) { release(cleared, clearance); });
}

void NativeQuarantine::release(const HeldBlock& block, Clearance /*clearance*/) {
  release_(heap_, block.start);
}

bool NativeQuarantine::admit(const HeldBlock& block, bool reusable) {
  const size_t lane = lane_for(block.size);
  const auto leave = [this](const HeldBlock& held) { leavers_.add(held); };
  {
    const Exclusive exclusive(*this);
    if (lane == 0 && usual_options_) {
      if (!small_.make_room()) return false;
      small_.add({block.start, block.size, reusable});
      if (small_.is_due()) small_.release(random_, current_range(), leave);
    } else {
      if (!lanes_[lane].make_room()) return false;
      lanes_[lane].add(block);
      if (lanes_[lane].is_due()) {
        lanes_[lane].release(
            random_, current_range(), lane != 0 && can_go_alone_ != nullptr,
            [this](const HeldBlock& held) { return can_go_alone_(held.start); }, leave);
      }
    }
    if (leavers_.size() == 0) return true;
  }
  let_go();
  return true;
}

bool NativeQuarantine::let_go() {
  for (bool any = false;; any = true) {
    HeldBlock batch[16];
    size_t count = 0;
    {
      const Exclusive exclusive(*this);
      while (count < std::size(batch) && leavers_.size() != 0) batch[count++] = leavers_.take();
    }
    if (count == 0) return any;
    hand_back({batch, count});
  }
}

bool NativeQuarantine::drain() {
  // This runs when memory is short, so it takes the lanes whole and needs none.
  SmallLane taken_small;
  MergingQuarantine taken[kLanes];
  {
    const Exclusive exclusive(*this);
    std::swap(taken_small, small_);
    for (size_t lane = 0; lane < kLanes; ++lane) std::swap(taken[lane], lanes_[lane]);
  }
  bool any = let_go();
  const auto leave = [&](HeldBlock block) {
    hand_back({&block, 1});
    any = true;
  };
  taken_small.drain(leave);
  for (MergingQuarantine& lane : taken) lane.drain(leave);
  return any;
}

// A thread may be terminated inside the native heap. No block must then stay in the held set, where one of a
// later heap at its address would count as freed.
void NativeQuarantine::hand_back(std::span<HeldBlock> blocks) {
  size_t count = 0;
  for (const HeldBlock& block : blocks) {
    if (condemn_if_written(block)) continue;
    if (block.size > kLargestMiddle) note_recent_free(block.start, block.size);
    held_set.erase(block.start);
    blocks[count++] = block;
  }
  for (const HeldBlock& block : blocks.first(count))
    Gate::pass(block, [this](const HeldBlock& cleared, Clearance clearance) { release(cleared, clearance); });
}

bool NativeQuarantine::condemn_if_written(const HeldBlock& block) {
  if (!check(block, Noticed::kAtReuse) || keeps_freed_contents()) return false;
  const Exclusive exclusive(*this);
  if (condemned_.make_room()) {
    condemned_.push(block.start);
  } else {
    held_set.erase(block.start);
  }
  return true;
}

SECHEAP_COLD void* NativeQuarantine::reuse_written(char* block, size_t size) {
  if (condemn_if_written({block, size, kNoChecksum, 0, 0})) return nullptr;
  held_set.erase(block);
  return block;
}

void NativeQuarantine::check_all(Noticed noticed, bool may_be_running) {
  if (!mutex_.try_lock()) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if (!changing_.is_set())
    for_each([noticed](const HeldBlock& block) { check(block, noticed); }, !may_be_running);
  mutex_.unlock();
}

void NativeQuarantine::report_double_free(void* block, size_t size) {
  Violation violation{Kind::kDoubleFree, Noticed::kAtFree, block, block, size};
  {
    const Exclusive exclusive(*this);
    for_each([&](const HeldBlock& held) {
      if (held.start == block) violation.stacks.freed = held.freed_at;
    });
  }
  report(violation);
}

void NativeQuarantine::rekey() { os::rekey(random_); }

}  // namespace secheap
