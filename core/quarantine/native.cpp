#include "quarantine/native.h"

#include "os/keys.h"
#include "quarantine/held_set.h"
#include "quarantine/scrub.h"
#include "report/departures.h"
#include "report/report.h"
#include "report/stacks.h"

namespace secheap {
namespace {

constexpr size_t kLargestUnmerged = 1040;  // glibc caches blocks up to this size, and merges larger ones.
constexpr size_t kLargestMiddle = 64 * kKiB;

constinit std::atomic<size_t> quarantine_count{0};

size_t lane_for(size_t size) {
  return size <= kLargestUnmerged ? 0 : 1 + static_cast<size_t>(size > kLargestMiddle);
}

void check(const HeldBlock& block, Noticed noticed) {
  if (const char* written = find_write(block.start, block.size, block.checksum)) {
    report({Kind::kUseAfterFree, noticed, written, block.start, block.size, {0, block.freed_at}});
  }
}

}  // namespace

class NativeQuarantine::Exclusive {
 public:
  explicit Exclusive(NativeQuarantine& owner) : mutex_(owner.shared_ ? &owner.mutex_ : nullptr) {
    if (mutex_ != nullptr) mutex_->lock();
  }
  ~Exclusive() {
    if (mutex_ != nullptr) mutex_->unlock();
  }
  Exclusive(const Exclusive&) = delete;
  Exclusive& operator=(const Exclusive&) = delete;

 private:
  os::Mutex* mutex_;
};

void NativeQuarantine::Departures::add(const HeldBlock& block) {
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

SECHEAP_INLINE HeldBlock NativeQuarantine::Departures::take() {
  constexpr size_t kAhead = 8;
  if (size() > kAhead) {
    // A heap reads the headers on both sides of a block.
    const HeldBlock& later = begin()[kAhead];
    const size_t reach = smaller(later.size, kLargestUnmerged);
    for (size_t offset = 0; offset < reach + 8; offset += kCacheLine) prefetch(later.start - 8 + offset);
    prefetch(later.start + later.size);
    prefetch(held_set.word_of(later.start));
  }
  return blocks_[gone_++];
}

void NativeQuarantine::Departures::dispose() {
  blocks_.dispose();
  gone_ = 0;
}

template <class Visit>
void NativeQuarantine::for_each(Visit visit) {
  for (MergingQuarantine& lane : lanes_) lane.for_each(visit);
  for (const HeldBlock& block : gradual_) visit(block);
  for (const HeldBlock& block : prompt_) visit(block);
}

NativeQuarantine* NativeQuarantine::create(Release release, void* heap, bool shared,
                                           CanGoAlone can_go_alone) {
  auto* quarantine = os::create<NativeQuarantine>();
  if (quarantine == nullptr) return nullptr;
  quarantine->release_ = release;
  quarantine->can_go_alone_ = can_go_alone;
  quarantine->heap_ = heap;
  quarantine->shared_ = shared;
  quarantine->usual_options_ =
      active_options().quarantine != 0 && freed_bytes_must_be_zero() && active_options().stack_depth == 0;
  os::rekey(quarantine->random_);
  quarantine_count.fetch_add(1, std::memory_order_relaxed);
  return quarantine;
}

void NativeQuarantine::destroy(NativeQuarantine* quarantine) {
  quarantine->for_each([](const HeldBlock& block) { held_set.erase(block.start); });
  for (MergingQuarantine& lane : quarantine->lanes_) lane.drain([](const HeldBlock&) {});
  quarantine->gradual_.dispose();
  quarantine->prompt_.dispose();
  os::destroy(quarantine);
  quarantine_count.fetch_sub(1, std::memory_order_relaxed);
}

bool NativeQuarantine::holds(const void* block) { return held_set.contains(block); }

// False, with nothing changed, if anything is out of the ordinary.
SECHEAP_INLINE bool NativeQuarantine::hold_quickly(char* block, size_t size) {
  HeldBlock leaver{};
  {
    const Exclusive exclusive(*this);
    if (!lanes_[0].accepts_more() || held_set.insert(block) != HeldSet::kAdded) return false;
    wipe_any(block, size);
    lanes_[0].add({block, size, kNoChecksum, 0, 0});
    if (gradual_.size() == 0) return true;
    leaver = gradual_.take();
  }
  if (!is_zero_any(leaver.start, leaver.size)) [[unlikely]]
    check(leaver, Noticed::kAtReuse);
  held_set.erase(leaver.start);
  release_(heap_, leaver.start);
  return true;
}

void NativeQuarantine::hold(void* block, size_t size) {
  auto* bytes = static_cast<char*>(block);
  if (!usual_options_ || size > kLargestUnmerged || !hold_quickly(bytes, size)) hold_slowly(bytes, size);
}

SECHEAP_NOINLINE void NativeQuarantine::hold_slowly(char* block, size_t size) {
  const Options& options = active_options();
  const auto insertion = options.quarantine != 0 ? held_set.insert(block) : HeldSet::kNoMemory;
  if (insertion == HeldSet::kAlreadyThere) {
    report_double_free(block, size);
    return;
  }
  const StackId freed_at = options.stack_depth != 0 ? record_stack(options.stack_depth) : 0;
  const HeldBlock held{block, size, scrub(block, size), freed_at & 0xFFFFFFF, 0};
  if (insertion == HeldSet::kAdded) {
    if (admit(held)) return;
    held_set.erase(block);
  }
  release_(heap_, block);
}

bool NativeQuarantine::admit(const HeldBlock& block) {
  const size_t lane = lane_for(block.size);
  Departures& departures = lane == 0 ? gradual_ : prompt_;
  size_t to_let_go = 1;
  {
    const Exclusive exclusive(*this);
    if (!lanes_[lane].make_room()) return false;
    lanes_[lane].add(block);
    if (lanes_[lane].is_due()) {
      // Whatever the last release has left goes now, so that the memory held stays bounded.
      to_let_go = lane == 0 ? departures.size() : SIZE_MAX;
      lanes_[lane].release(
          random_, configured_range(quarantine_count.load(std::memory_order_relaxed)),
          lane != 0 && can_go_alone_ != nullptr,
          [this](const HeldBlock& held) { return can_go_alone_(held.start); },
          [&departures](const HeldBlock& held) { departures.add(held); });
    }
    if (departures.size() == 0) return true;
  }
  let_go(departures, to_let_go);
  return true;
}

bool NativeQuarantine::let_go(Departures& departures, size_t most) {
  for (size_t done = 0; done < most; ++done) {
    HeldBlock block{};
    {
      const Exclusive exclusive(*this);
      if (departures.size() == 0) return done != 0;
      block = departures.take();
    }
    hand_back(block);
  }
  return true;
}

bool NativeQuarantine::drain() {
  // This runs when memory is short, so it takes the lanes whole and needs none.
  MergingQuarantine taken[kLanes];
  {
    const Exclusive exclusive(*this);
    for (size_t lane = 0; lane < kLanes; ++lane) std::swap(taken[lane], lanes_[lane]);
  }
  bool any = let_go(gradual_, SIZE_MAX);
  for (MergingQuarantine& lane : taken) {
    lane.drain([&](const HeldBlock& block) {
      hand_back(block);
      any = true;
    });
  }
  return any;
}

void NativeQuarantine::hand_back(const HeldBlock& block) {
  check(block, Noticed::kAtReuse);
  if (block.size > kLargestMiddle) note_departure(block.start, block.size);
  held_set.erase(block.start);
  release_(heap_, block.start);
}

void NativeQuarantine::check_all() {
  if (!mutex_.try_lock()) return;
  // A release may have been cut short by the exit, leaving entries of blocks that have gone.
  for_each([](const HeldBlock& block) {
    if (held_set.contains(block.start)) check(block, Noticed::kAtExit);
  });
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
