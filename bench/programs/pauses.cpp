// Usage: secheap run --profile sweep -- bench_pauses LIVE-MIB [BLOCK-BYTES]
// Churns beside a live heap whose blocks point at each other. Prints the time of one read of that heap, the
// longest that a bystander was held up, the longest free, and the mean cost of an allocation with its free.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;

double milliseconds(Clock::duration time) { return std::chrono::duration<double, std::milli>(time).count(); }

void* (*const volatile allocate)(size_t) = std::malloc;

// In the order of their addresses, which is the quickest way.
Clock::duration time_one_read(std::vector<void*> blocks, size_t size) {
  std::ranges::sort(blocks);
  const auto start = Clock::now();
  size_t sum = 0;
  for (const void* block : blocks) {
    for (size_t at = 0; at < size / sizeof sum; ++at) sum += static_cast<const size_t*>(block)[at];
  }
  [[maybe_unused]] static volatile size_t sink = sum;
  return Clock::now() - start;
}

}  // namespace

int main(int argc, char** argv) {
  const size_t live = argc > 1 ? std::strtoul(argv[1], nullptr, 10) << 20 : 0;
  const size_t size = argc > 2 ? std::strtoul(argv[2], nullptr, 10) : 256;
  if (live == 0 || size < sizeof(void*)) {
    std::fputs("usage: bench_pauses LIVE-MIB [BLOCK-BYTES]\n", stderr);
    return 2;
  }
  std::vector<void*> blocks(live / size);
  void* last = nullptr;
  for (void*& block : blocks) {
    block = std::memset(allocate(size), 1, size);
    std::memcpy(block, static_cast<const void*>(&last), sizeof last);
    last = block;
  }
  const Clock::duration read = time_one_read(blocks, size);

  std::atomic<bool> is_over{false};
  Clock::duration longest_gap{};
  std::thread bystander([&] {
    for (auto before = Clock::now(); !is_over;) {
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      const auto now = Clock::now();
      longest_gap = std::max(longest_gap, now - std::exchange(before, now));
    }
  });
  constexpr size_t kBatch = 64;
  const size_t batches = (size_t{1536} << 20) / size / kBatch;
  Clock::duration longest_free{};
  const auto start = Clock::now();
  for (auto [left, before] = std::pair{batches, start}; left != 0; --left) {
    for (size_t count = 0; count < kBatch; ++count) std::free(allocate(size));
    const auto now = Clock::now();
    longest_free = std::max(longest_free, now - std::exchange(before, now));
  }
  const double each = milliseconds(Clock::now() - start) * 1e6 / static_cast<double>(batches * kBatch);
  is_over = true;
  bystander.join();
  std::printf("one read %.1f ms, longest pause %.1f ms, longest free %.1f ms, allocation and free %.0f ns\n",
              milliseconds(read), milliseconds(longest_gap), milliseconds(longest_free), each);
  return 0;
}
