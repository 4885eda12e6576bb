#include "heap/pool.h"

#include <utility>

#include "config/active.h"
#include "heap/arena.h"

namespace secheap::heap {
namespace {

constexpr size_t kLargeCandidateBytes = 256 * kKiB;
constexpr size_t kFewestCandidates = 4;

struct Shape {
  size_t candidates;
  size_t delay;
  size_t batch;  // How many slots move to or from the bags at a time.
};

Shape shape_of(size_t size_class) {
  const Options& options = active_options();
  const size_t stride = kStrides[size_class];
  Shape shape{size_t{1} << options.entropy_bits, options.reuse_delay,
              larger<size_t>(smaller<size_t>(32 * kKiB / stride, 64), 2)};
  if (size_class >= kSmallClassCount) {
    const size_t enough = std::bit_floor(larger(kLargeCandidateBytes * 4 / 3 / stride, kFewestCandidates));
    if (options.entropy_all_sizes == 0) shape.candidates = smaller(shape.candidates, enough);
    shape.delay = smaller(shape.delay, larger<size_t>(64 * kKiB / stride, 2));
  }
  return shape;
}

}  // namespace

SlotRef Pool::ref_for(const Pick& pick) {
  const Bag& bag = bag_of(pick.slot);
  return bag.ref(static_cast<size_t>(pick.record - &bag.record(0)));
}

size_t Pool::reserved_bytes(size_t size_class) {
  const Shape shape = shape_of(size_class);
  return (shape.candidates + shape.delay + shape.batch) * kStrides[size_class];
}

template <class Visit>
void Pool::for_each_slot(Visit visit) {
  for (uint32_t at = head_; at != tail_; ++at) visit(queue_[at & queue_mask_]);
  if (!has_candidates()) return;
  for (size_t at = 0; at <= candidate_mask_; ++at) visit(candidates_[at]);
  for (const Pick& picked : picks_) visit(ref_for(picked));
}

bool Pool::allocate_storage(size_t size_class) {
  const Shape shape = shape_of(size_class);
  const size_t limit = shape.delay + 2 * shape.batch;
  queue_mask_ = static_cast<uint32_t>(std::bit_ceil(limit + shape.delay) - 1);
  candidate_mask_ = static_cast<uint32_t>(shape.candidates - 1);
  queue_ = static_cast<SlotRef*>(os::allocate_metadata(storage_size()));
  if (queue_ == nullptr) return false;
  candidates_ = queue_ + queue_mask_ + 1;
  stride_ = kStrides[size_class];
  floor_ = kNeverReady;
  limit_ = static_cast<uint32_t>(limit);
  return true;
}

bool Pool::make_room(size_t size_class) {
  if (queue_ == nullptr) return allocate_storage(size_class);
  const Shape shape = shape_of(size_class);
  SlotReturn give_back;
  while (tail_ - head_ > shape.delay + shape.batch) give_back(queue_[--tail_ & queue_mask_]);
  return true;
}

// Takes the candidates and the picks, and as many slots as the delay, which go before any that were freed
// here.
bool Pool::draw_candidates(size_t arena, size_t size_class, Random& random) {
  const Shape shape = shape_of(size_class);
  const size_t wanted = shape.candidates + kPicksAhead;
  const size_t taken = take_slots(arena, size_class, candidates_, wanted, random);
  size_t queued = 0;
  for (; taken == wanted && queued < shape.delay; ++queued, --head_) {
    if (take_slots(arena, size_class, &queue_[(head_ - 1) & queue_mask_], 1, random) == 0) break;
  }
  if (taken < wanted || queued < shape.delay) {
    SlotReturn give_back;
    for (size_t at = 0; at < taken; ++at) give_back(candidates_[at]);
    for (; queued > 0; --queued) give_back(queue_[head_++ & queue_mask_]);
    return false;
  }
  for (size_t at = 0; at < kPicksAhead; ++at) picks_[at] = pick_for(candidates_[shape.candidates + at]);
  next_candidate_ = candidates_;
  redraw(random);
  floor_ = static_cast<uint32_t>(shape.delay);
  return true;
}

bool Pool::make_ready(size_t arena, size_t size_class, Random& random) {
  if (queue_ == nullptr && !allocate_storage(size_class)) return false;
  if (!has_candidates() && !draw_candidates(arena, size_class, random)) return false;
  if (is_ready()) return true;
  const size_t at = tail_ & queue_mask_;
  const size_t count = smaller<size_t>((limit_ - floor_) / 2, queue_mask_ + 1 - at);
  tail_ += static_cast<uint32_t>(take_slots(arena, size_class, queue_ + at, count, random));
  return is_ready();
}

void Pool::dissolve() {
  if (queue_ == nullptr) return;
  {
    SlotReturn give_back;
    for_each_slot([&](SlotRef slot) { give_back(slot); });
  }
  os::free_metadata(queue_, storage_size());
  *this = {};
}

void Pool::redraw(Random& random) {
  if (!has_candidates()) return;
  for (Pick& picked : picks_) {
    SlotRef& candidate = candidates_[random.next() & candidate_mask_];
    picked = pick_for(std::exchange(candidate, ref_for(picked)));
  }
  next_candidate_ = candidates_ + (random.next() & candidate_mask_);
}

void Pool::check_slots(Noticed noticed) {
  for_each_slot([noticed](SlotRef slot) { slot.bag().check_free_slot(slot.index(), noticed); });
}

}  // namespace secheap::heap
