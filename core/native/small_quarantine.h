// The quarantine of a native heap's small blocks. A block that may leave waits in a bin for the next request
// of its size: the native heap would have to fetch its headers, and those of its neighbours, to do the same.
#pragma once

#include <span>

#include "base/vector.h"
#include "native/held_set.h"
#include "os/platform.h"
#include "quarantine/quarantine.h"
#include "quarantine/scrub.h"

namespace secheap {

// A wiped block, in one word.
class SmallBlock {
 public:
  static constexpr size_t kLargest = 1040;  // glibc caches blocks up to this size, and merges larger ones.

  SECHEAP_INLINE SmallBlock(const char* start, size_t size, bool reusable)
      : bits_(uint64_t{address_of(start)} << 16 | size << 1 | static_cast<size_t>(reusable)) {}

  [[nodiscard]] char* start() const { return pointer_to(static_cast<uintptr_t>(bits_ >> 16)); }
  [[nodiscard]] size_t size() const { return static_cast<uint16_t>(bits_) / size_t{2}; }
  [[nodiscard]] bool is_reusable() const { return (bits_ & 1) != 0; }
  [[nodiscard]] HeldBlock held() const { return {start(), size(), kNoChecksum, 0, 0}; }
  [[nodiscard]] size_t charge() const { return held().charge(); }

 private:
  uint64_t bits_;
};

class SmallQuarantine {
 public:
  [[nodiscard]] SECHEAP_INLINE bool accepts_more() const { return held_.accepts_more(); }
  [[nodiscard]] bool is_due() const { return held_.is_due(); }
  [[nodiscard]] bool make_room() { return held_.make_room(); }
  SECHEAP_INLINE void add(SmallBlock block) { held_.add(block, block.charge()); }

  // A released block of this size, or null.
  SECHEAP_INLINE char* take(size_t size) {
    if (bins_ == nullptr) [[unlikely]]
      return nullptr;
    Bin& bin = bin_for(size);
    bin.patience = kPatience;
    const size_t count = bin.blocks.size();
    if (count == 0) return nullptr;
    const char* later = bin.blocks[count - smaller(count, kAhead)].start();
    prefetch(later), prefetch(later + size / 2), prefetch(later + size);
    prefetch(held_set.word_of(later));
    return bin.blocks.pop().start();
  }

  // `leave` gets the blocks that are for the native heap: those of sizes that are not in demand, and those
  // beyond as many bytes as the quarantine holds on average.
  template <class Leave>
  void release(Random& random, ThresholdRange range, Leave leave) {
    if (bins_ == nullptr && held_.held() >= range.low)
      bins_ = static_cast<Bin*>(os::allocate_metadata(kBinCount * sizeof(Bin)));
    size_t binned = 0;
    for (Bin& bin : bins()) {
      bin.patience -= smaller<size_t>(bin.patience, 1);
      if (bin.patience == 0) empty(bin, leave);
      if (bin.blocks.size() != 0) binned += bin.blocks.size() * bin.blocks[0].charge();
    }
    const size_t most = bins_ == nullptr ? 0 : range.low / 2 + range.high / 2;
    held_.release(random, range, [&](SmallBlock block) {
      if (binned < most && block.is_reusable()) {
        if (Bin& bin = bin_for(block.size()); bin.patience != 0 && bin.blocks.make_room()) {
          bin.blocks.push(block);
          binned += block.charge();
          return;
        }
      }
      leave(block.held());
    });
  }

  template <class Leave>
  void drain(Leave leave) {
    held_.drain([&](SmallBlock block) { leave(block.held()); });
    for (Bin& bin : bins()) empty(bin, leave);
    if (bins_ != nullptr) os::free_metadata(bins_, kBinCount * sizeof(Bin));
    bins_ = nullptr;
  }

  template <class Visit>
  void for_each(Visit visit, bool with_bins) {
    for (const SmallBlock block : held_) visit(block.held());
    if (!with_bins) return;
    for (Bin& bin : bins()) {
      for (const SmallBlock block : bin.blocks) visit(block.held());
    }
  }

 private:
  // glibc's blocks come in steps of 16 bytes. A Windows heap keeps each block's exact size.
  static constexpr size_t kGrain = os::kIsWindows ? 1 : 16;
  static constexpr size_t kBinCount = SmallBlock::kLargest / kGrain + 1;
  static constexpr size_t kAhead = 5;
  static constexpr size_t kPatience = 4;

  struct Bin {
    os::Array<SmallBlock> blocks;
    size_t patience;  // Each request renews it, and each release lessens it. At zero the bin is closed.
  };

  SECHEAP_INLINE Bin& bin_for(size_t size) { return bins_[size / kGrain]; }
  std::span<Bin> bins() { return {bins_, bins_ == nullptr ? 0 : kBinCount}; }

  template <class Leave>
  static void empty(Bin& bin, Leave leave) {
    for (const SmallBlock block : bin.blocks) leave(block.held());
    bin.blocks.dispose();
  }

  Quarantine<SmallBlock> held_;
  Bin* bins_ = nullptr;
};

}  // namespace secheap
