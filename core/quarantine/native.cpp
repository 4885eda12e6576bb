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

template <class Visit>
void NativeQuarantine::for_each(Visit visit) {
  for (MergingQuarantine& lane : lanes_) lane.for_each(visit);
  for (const HeldBlock& block : leaving_) visit(block);
}

NativeQuarantine* NativeQuarantine::create(Release release, void* heap, bool shared,
                                           CanGoAlone can_go_alone) {
  auto* quarantine = os::create<NativeQuarantine>();
  if (quarantine == nullptr) return nullptr;
  quarantine->release_ = release;
  quarantine->can_go_alone_ = can_go_alone;
  quarantine->heap_ = heap;
  quarantine->shared_ = shared;
  os::rekey(quarantine->random_);
  quarantine_count.fetch_add(1, std::memory_order_relaxed);
  return quarantine;
}

void NativeQuarantine::destroy(NativeQuarantine* quarantine) {
  quarantine->for_each([](const HeldBlock& block) { held_set::erase(block.start); });
  for (MergingQuarantine& lane : quarantine->lanes_) lane.drain([](const HeldBlock&) {});
  quarantine->leaving_.dispose();
  os::destroy(quarantine);
  quarantine_count.fetch_sub(1, std::memory_order_relaxed);
}

bool NativeQuarantine::holds(const void* block) { return held_set::contains(block); }

void NativeQuarantine::hold(void* block, size_t size) {
  const Options& options = active_options();
  const auto insertion = options.quarantine != 0 ? held_set::insert(block) : held_set::Insertion::kNoMemory;
  if (insertion == held_set::Insertion::kAlreadyThere) {
    report_double_free(block, size);
    return;
  }
  auto* bytes = static_cast<char*>(block);
  const StackId freed_at = options.stack_depth != 0 ? record_stack(options.stack_depth) : 0;
  const HeldBlock held{bytes, size, scrub(bytes, size), freed_at & 0xFFFFFFF, 0};
  if (insertion == held_set::Insertion::kAdded) {
    if (admit(held)) return;
    held_set::erase(block);
  }
  release_(heap_, block);
}

bool NativeQuarantine::admit(const HeldBlock& block) {
  const size_t index = lane_for(block.size);
  size_t to_let_go = 1;
  {
    const Exclusive exclusive(*this);
    if (!lanes_[index].make_room()) return false;
    lanes_[index].add(block);
    if (lanes_[index].is_due()) {
      // Whatever the last release has left goes now, so that the memory held stays bounded.
      const size_t overdue = leaving_.size();
      start_release(index);
      to_let_go = index == 0 ? overdue : leaving_.size() - overdue;
    }
    if (leaving_.size() == 0) return true;
  }
  let_go(to_let_go);
  return true;
}

void NativeQuarantine::start_release(size_t lane) {
  const bool merges = lane != 0 && can_go_alone_ != nullptr;
  lanes_[lane].release(
      random_, configured_range(quarantine_count.load(std::memory_order_relaxed)), merges,
      [this](const HeldBlock& block) { return can_go_alone_(block.start); },
      [this](const HeldBlock& block) { queue_to_leave(block); });
}

void NativeQuarantine::queue_to_leave(const HeldBlock& block) {
  // Without memory for the queue the block is lost: the native heap must not be called under the lock.
  if (leaving_.make_room()) {
    leaving_.push(block);
  } else {
    held_set::erase(block.start);
  }
}

bool NativeQuarantine::let_go(size_t most) {
  for (size_t done = 0; done < most; ++done) {
    HeldBlock block{};
    {
      const Exclusive exclusive(*this);
      if (leaving_.size() == 0) return done != 0;
      block = leaving_.pop();
      if (leaving_.size() > 1) prefetch(leaving_[leaving_.size() - 2].start);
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
  bool any = let_go(SIZE_MAX);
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
  held_set::erase(block.start);
  release_(heap_, block.start);
}

void NativeQuarantine::check_all() {
  if (!mutex_.try_lock()) return;
  // A release may have been cut short by the exit, leaving entries of blocks that have gone.
  for_each([](const HeldBlock& block) {
    if (held_set::contains(block.start)) check(block, Noticed::kAtExit);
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
