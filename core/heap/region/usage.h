// How much memory a heap has, and how that is changing. The kinds of region count here, and
// heap/reclaim/reclaimer.h draws the conclusions.
#pragma once

#include <atomic>

#include "base/bits.h"

namespace secheap::heap {

// What has taken new memory from the system.
enum class Growth : uint8_t { kBags, kSpans, kHugeBlocks, kBuffers };

class Usage {
 public:
  // Address space for blocks, as it comes and goes.
  void count_mapped(ptrdiff_t bytes) { mapped_.fetch_add(static_cast<size_t>(bytes), kRelaxed); }
  [[nodiscard]] size_t mapped() const { return mapped_.load(kRelaxed); }

  // Bags, spans and huge blocks, as they go into and out of use.
  void count_in_use(ptrdiff_t bytes) {
    const auto change = static_cast<size_t>(bytes);
    const size_t now = in_use_.fetch_add(change, kRelaxed) + change;
    size_t known = peak_.load(kRelaxed);
    if (now <= known) return;
    while (now > known && !peak_.compare_exchange_weak(known, now, kRelaxed)) {
    }
    note_change();
  }
  [[nodiscard]] size_t in_use() const { return in_use_.load(kRelaxed); }
  [[nodiscard]] size_t peak() const { return peak_.load(kRelaxed); }

  // Freed blocks, as they begin and cease to wait for a sweep.
  void count_waiting(ptrdiff_t bytes) { waiting_.fetch_add(static_cast<size_t>(bytes), kRelaxed); }
  [[nodiscard]] size_t waiting() const { return waiting_.load(kRelaxed); }
  // A sweep releases so much at once, which the program will have used again by the next.
  void expect_reuse(size_t bytes) { expected_reuse_.store(bytes, kRelaxed); }
  [[nodiscard]] size_t expected_reuse() const { return expected_reuse_.load(kRelaxed); }

  void count_growth(Growth growth, size_t bytes) {
    growth_[static_cast<size_t>(growth)].fetch_add(bytes, kRelaxed);
    note_change();
  }
  // Since the last call.
  size_t take_growth(Growth growth) {
    std::atomic<size_t>& bytes = growth_[static_cast<size_t>(growth)];
    return bytes.load(kRelaxed) == 0 ? 0 : bytes.exchange(0, kRelaxed);
  }

  // Also called when some store of idle memory has grown.
  void note_change() {
    if (!has_changed()) changed_.store(true, kRelaxed);
  }
  [[nodiscard]] bool has_changed() const { return changed_.load(kRelaxed); }
  void forget_change() { changed_.store(false, kRelaxed); }

 private:
  static constexpr auto kRelaxed = std::memory_order_relaxed;

  std::atomic<size_t> mapped_{0};
  std::atomic<size_t> in_use_{0};
  std::atomic<size_t> growth_[4]{};
  // These are read far more often than they change.
  alignas(kCacheLine) std::atomic<size_t> peak_{0};
  std::atomic<bool> changed_{false};
  std::atomic<size_t> waiting_{0};
  std::atomic<size_t> expected_reuse_{0};
};

}  // namespace secheap::heap
