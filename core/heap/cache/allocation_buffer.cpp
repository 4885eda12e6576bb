#include "heap/cache/allocation_buffer.h"

#include "heap/slots/class_map.h"

namespace secheap::heap {

bool AllocationBuffer::allocate_storage(size_t size_class) {
  delay_ = static_cast<uint16_t>(delay_for(size_class));
  queue_mask_ = static_cast<uint16_t>(std::bit_ceil(delay_ + 2 * kMostDrawn) - 1);
  missing_ = static_cast<uint32_t>(candidates_for(size_class));
  candidate_mask_ = static_cast<uint16_t>(missing_ - 1);
  queue_ = static_cast<Slot*>(os::allocate_metadata(storage_size()));
  return exists();
}

// Each pick leaves its place among the candidates to the head of the queue.
size_t AllocationBuffer::pick(Slot* out, size_t count, Random& random) {
  Slot* const choice = candidates();
  const Slot* const queue = queue_;
  const size_t candidate_mask = candidate_mask_;
  const size_t queue_mask = queue_mask_;
  const size_t head = head_;
  const auto* draws = reinterpret_cast<const char*>(random.take((count + 1) / 2));
  for (size_t at = 0; at < count; ++at) {
    uint16_t draw = 0;
    std::memcpy(&draw, draws + 2 * at, sizeof draw);
    Slot& chosen = choice[draw & candidate_mask];
    out[at] = chosen;
    chosen = queue[(head + at) & queue_mask];
  }
  head_ = static_cast<uint32_t>(head + count);
  return count;
}

void AllocationBuffer::clear() {
  if (exists()) os::free_metadata(queue_, storage_size());
  *this = {};
}

}  // namespace secheap::heap
