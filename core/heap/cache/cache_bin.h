// The slots that one thread's next allocations of one class will get. They are picked in batches and early,
// so that their memory can be fetched before it is needed. A batch starts small and doubles, so a thread
// that allocates little holds little.
#pragma once

#include <span>

#include "heap/cache/allocation_buffer.h"
#include "heap/slots/size_classes.h"
#include "os/metadata.h"

namespace secheap::heap {

class CacheBin {
 public:
  [[nodiscard]] SECHEAP_INLINE bool is_ready() const { return next_ != end_; }
  [[nodiscard]] SECHEAP_INLINE size_t stride() const { return stride_; }
  [[nodiscard]] size_t batch() const { return batch_; }

  // It must be ready for these three.
  [[nodiscard]] SECHEAP_INLINE const Slot& next() const { return *next_; }
  // The pick whose memory it is time to fetch.
  [[nodiscard]] SECHEAP_INLINE const Slot& later() const { return next_[ahead_]; }
  SECHEAP_INLINE void advance() { ++next_; }

  // Gets up to `bytes` of slots from draw(out, count), which returns how many it wrote. False if none.
  template <class Draw>
  bool refill(size_t size_class, size_t bytes, Draw draw) {
    SECHEAP_ASSERT(!is_ready());
    stride_ = kStrides[size_class];
    if (storage_ == nullptr) storage_ = static_cast<Slot*>(os::allocate_metadata(capacity() * sizeof(Slot)));
    if (storage_ == nullptr) return false;
    batch_ = static_cast<uint8_t>(smaller(size_t{2} * batch_ + 1, largest_batch(bytes)));
    const size_t ahead = smaller<size_t>(batch_ / 2, stride_ <= 256 ? kMostAhead : stride_ <= kKiB ? 4 : 2);
    size_t count = ahead_;
    for (size_t at = 0; at < count; ++at) storage_[at] = end_[at];
    if (count < batch_ + ahead) count += draw(storage_ + count, batch_ + ahead - count);
    ahead_ = static_cast<uint8_t>(smaller(ahead, larger<size_t>(count, 1) - 1));
    next_ = storage_;
    end_ = storage_ + count - ahead_;
    return is_ready();
  }

  [[nodiscard]] std::span<const Slot> all() const { return {next_, end_ + ahead_}; }
  // Forgets its slots.
  void clear() {
    next_ = end_ = storage_;
    ahead_ = batch_ = 0;
  }

  static constexpr size_t kMostBytes = 32 * kKiB;

 private:
  static constexpr size_t kMostAhead = 8;

  [[nodiscard]] size_t largest_batch(size_t bytes) const {
    return larger<size_t>(smaller<size_t>(bytes / stride_, 64), 1);
  }
  [[nodiscard]] size_t capacity() const { return largest_batch(kMostBytes) + kMostAhead; }

  Slot* next_ = nullptr;
  Slot* end_ = nullptr;  // `ahead_` more picks follow.
  Slot* storage_ = nullptr;
  uint32_t stride_ = 0;
  uint8_t ahead_ = 0;
  uint8_t batch_ = 0;
};

}  // namespace secheap::heap
