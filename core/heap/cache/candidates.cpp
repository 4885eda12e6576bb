#include "heap/cache/candidates.h"

#include <algorithm>
#include <utility>

#include "config/active.h"
#include "heap/slots/bag_stock.h"

namespace secheap::heap {
namespace {

constexpr size_t kLargeCandidateBytes = 256 * kKiB;
constexpr size_t kFewestCandidates = 4;
constexpr size_t kMostPicksAhead = 16;

struct Shape {
  size_t candidates;
  size_t delay;
  size_t batch;  // How many slots move to or from the bags at a time, and how many are picked.
  size_t ahead;
};

Shape shape_of(size_t size_class) {
  const Options& options = active_options();
  const size_t stride = kStrides[size_class];
  Shape shape{size_t{1} << options.entropy_bits, options.reuse_delay,
              std::clamp<size_t>(32 * kKiB / stride, 2, 64),
              std::clamp<size_t>(2 * kKiB / stride, 2, kMostPicksAhead)};
  if (size_class >= kSmallClassCount) {
    const size_t enough = std::bit_floor(larger(kLargeCandidateBytes * 4 / 3 / stride, kFewestCandidates));
    if (options.entropy_all_sizes == 0) shape.candidates = smaller(shape.candidates, enough);
    shape.delay = smaller(shape.delay, larger<size_t>(64 * kKiB / stride, 2));
    shape.ahead = 1;
  }
  return shape;
}

SECHEAP_INLINE Pool::Pick pick_for(SlotRef slot) {
  const Bag& bag = slot.bag();
  return {bag.slot(slot.index()), &bag.record(slot.index())};
}

}  // namespace

size_t Pool::reserved_bytes(size_t size_class) {
  const Shape shape = shape_of(size_class);
  return (shape.candidates + shape.delay + shape.batch) * kStrides[size_class];
}

SlotRef Pool::ref_for(const Pick& pick) {
  const Bag& bag = bag_of(pick.slot);
  return bag.ref(static_cast<size_t>(pick.record - &bag.record(0)));
}

bool Pool::allocate_storage(size_t size_class) {
  const Shape shape = shape_of(size_class);
  const size_t limit = shape.delay + 2 * shape.batch + shape.ahead;
  queue_mask_ = static_cast<uint32_t>(std::bit_ceil(limit + shape.delay + shape.ahead) - 1);
  candidate_mask_ = static_cast<uint32_t>(shape.candidates - 1);
  batch_ = static_cast<uint32_t>(shape.batch);
  ahead_ = static_cast<uint32_t>(shape.ahead);
  queue_ = static_cast<SlotRef*>(os::allocate_metadata(storage_size()));
  if (queue_ == nullptr) return false;
  stride_ = kStrides[size_class];
  delay_ = static_cast<uint32_t>(shape.delay);
  limit_ = static_cast<uint32_t>(limit);
  return true;
}

bool Pool::make_room(size_t size_class) {
  if (queue_ == nullptr) return allocate_storage(size_class);
  SlotReturn give_back;
  while (tail_ - head_ > delay_ + batch_) give_back(queue_[--tail_ & queue_mask_]);
  return true;
}

// Each pick leaves its place among the candidates to the head of the queue.
void Pool::make_picks(Pick* out, size_t count, Random& random) {
  SlotRef* const choice = candidates();
  const SlotRef* const queue = queue_;
  const uint32_t candidate_mask = candidate_mask_;
  const uint32_t queue_mask = queue_mask_;
  const uint32_t head = head_;
  const uint32_t* draws = random.take(count);
  for (uint32_t at = 0; at < count; ++at)
    out[at] = pick_for(std::exchange(choice[draws[at] & candidate_mask], queue[(head + at) & queue_mask]));
  head_ = head + static_cast<uint32_t>(count);
}

// Takes the candidates, and the slots for the first picks and the delay, which go before any that were freed
// here.
bool Pool::draw_candidates(size_t arena, size_t size_class, Random& random) {
  const size_t wanted = size_t{candidate_mask_} + 1;
  const size_t taken = take_slots(arena, size_class, candidates(), wanted, random);
  size_t queued = 0;
  for (; taken == wanted && queued < delay_ + ahead_; ++queued, --head_) {
    if (take_slots(arena, size_class, &queue_[(head_ - 1) & queue_mask_], 1, random) == 0) break;
  }
  if (taken < wanted || queued < delay_ + ahead_) {
    SlotReturn give_back;
    for (size_t at = 0; at < taken; ++at) give_back(candidates()[at]);
    for (; queued > 0; --queued) give_back(queue_[head_++ & queue_mask_]);
    return false;
  }
  next_ = end_ = picks();
  make_picks(end_, ahead_, random);
  return true;
}

// It stops short when memory has run out.
void Pool::fill_queue(size_t arena, size_t size_class, size_t count, Random& random) {
  while (count != 0) {
    const size_t at = tail_ & queue_mask_;
    const size_t wanted = smaller<size_t>(count, queue_mask_ + 1 - at);
    const size_t taken = take_slots(arena, size_class, queue_ + at, wanted, random);
    tail_ += static_cast<uint32_t>(taken);
    count = taken < wanted ? 0 : count - taken;
  }
}

bool Pool::make_ready(size_t arena, size_t size_class, Random& random) {
  if (queue_ == nullptr && !allocate_storage(size_class)) return false;
  if (!has_candidates() && !draw_candidates(arena, size_class, random)) return false;
  if (is_ready()) return true;
  const auto spare = [this] { return size_t{tail_ - head_ - delay_}; };
  if (2 * spare() < batch_) fill_queue(arena, size_class, batch_ - spare(), random);
  const size_t count = smaller<size_t>(spare(), batch_);
  Pick* const first = picks();
  for (size_t at = 0; at < ahead_; ++at) first[at] = end_[at];
  make_picks(first + ahead_, count, random);
  next_ = first;
  end_ = first + count;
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
  for (Pick* picked = next_; picked != end_ + ahead_; ++picked)
    *picked = pick_for(std::exchange(candidates()[random.next() & candidate_mask_], ref_for(*picked)));
}

void Pool::check_slots(Noticed noticed) {
  for_each_slot([noticed](SlotRef slot) { slot.bag().check_free_slot(slot.index(), noticed); });
}

}  // namespace secheap::heap
