// Threads that are short, idle or many.
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "shape.h"

namespace cliffs {
namespace {

std::vector<char*> make_mixed(size_t count, size_t largest) {
  return make_many(count, [&](size_t i) { return make(mixed_size(i, largest)); });
}

// The threads work one after another, and all stay until the last has finished.
template <typename Work>
void work_then_idle(size_t count, Work work) {
  std::promise<void> end;
  const std::shared_future<void> ended = end.get_future();
  std::vector<std::jthread> threads(count);
  for (std::jthread& thread : threads) {
    std::promise<void> done;
    const std::future<void> finished = done.get_future();
    thread = std::jthread([&work, ended, done = std::move(done)]() mutable {
      work();
      done.set_value();
      ended.wait();
    });
    finished.wait();
  }
  end.set_value();
}

void waves(Numbers numbers) {
  for (size_t wave = 0; wave < numbers[0]; ++wave) {
    work_then_idle(numbers[1], [&] { release_all(make_mixed(numbers[2], numbers[3])); });
  }
}

void idle(Numbers numbers) {
  work_then_idle(numbers[0], [&] {
    for (size_t i = 0; i < numbers[1]; ++i) release(make_resident(mixed_size(i, numbers[2])));
  });
}

void idle_after_burst(Numbers numbers) {
  work_then_idle(numbers[0], [&] { release_all(make_mixed(numbers[1], numbers[2])); });
}

void idle_holding(Numbers numbers) {
  work_then_idle(numbers[0], [&] { make_mixed(numbers[1], numbers[2]); });
}

// Each thread's blocks outlive it, and one of them stays for good.
void orphans(Numbers numbers) {
  for (size_t i = 0; i < numbers[0]; ++i) {
    std::vector<char*> blocks = std::async(std::launch::async, make_mixed, numbers[1], numbers[2]).get();
    blocks.pop_back();
    release_all(blocks);
  }
}

// Holds one batch. Its waits do not spin, because that would count as CPU time.
class Mailbox {
 public:
  void put(std::vector<char*> batch) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return batch_.empty(); });
    batch_ = std::move(batch);
    changed_.notify_one();
  }

  std::vector<char*> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !batch_.empty(); });
    changed_.notify_one();
    return std::exchange(batch_, {});
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<char*> batch_;
};

// One thread only allocates and the other only frees, so memory has to find its way back.
void handoff(Numbers numbers) {
  Mailbox mailbox;
  const std::jthread consumer([&] {
    for (size_t i = 0; i < numbers[0]; ++i) release_all(mailbox.take());
  });
  for (size_t i = 0; i < numbers[0]; ++i) mailbox.put(make_mixed(numbers[1], numbers[2]));
}

}  // namespace

Shapes thread_shapes() {
  return {{"waves", "WAVES THREADS BLOCKS LARGEST", waves},
          {"idle", "THREADS BLOCKS LARGEST", idle},
          {"idle-after-burst", "THREADS BLOCKS LARGEST", idle_after_burst},
          {"idle-holding", "THREADS BLOCKS LARGEST", idle_holding},
          {"orphans", "THREADS BLOCKS LARGEST", orphans},
          {"handoff", "BATCHES BLOCKS LARGEST", handoff}};
}

}  // namespace cliffs
