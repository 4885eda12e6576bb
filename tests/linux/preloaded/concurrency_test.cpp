// fork, threads and the loader, while other threads allocate.
#include <pthread.h>

#include <array>
#include <atomic>
#include <random>
#include <thread>
#include <vector>

#include "fixture.h"
#include "support/paths.h"

namespace secheap::test {
namespace {

using Fork = Preloaded;
using Threads = Preloaded;

// Threads that keep replacing each other's blocks, of every kind. At any instant the shelf holds only
// live blocks, each of which starts with kMark.
class Churn {
 public:
  static constexpr unsigned char kMark = 0x42;

  explicit Churn(unsigned threads) {
    for (size_t i = 0; i < shelf_.size(); ++i) shelf_[i] = make(i);
    for (unsigned seed = 1; seed <= threads; ++seed) {
      threads_.emplace_back([this, seed](const std::stop_token& stop) {
        for (std::minstd_rand random(seed); !stop.stop_requested();) {
          std::free(shelf_[random() % shelf_.size()].exchange(make(random())));
          if (random() % 64 == 0) std::this_thread::yield();
        }
      });
    }
  }

  ~Churn() {
    threads_.clear();
    for (void* block : shelf_) std::free(block);
  }

  // For a forked child, where the threads are gone.
  bool replace_every_block() {
    bool intact = true;
    for (size_t i = 0; i < shelf_.size(); ++i) {
      void* block = shelf_[i].exchange(make(i));
      intact = intact && holds_only(block, 1, kMark);
      std::free(block);
    }
    return intact;
  }

 private:
  static void* make(size_t choice) {
    constexpr size_t kMix[] = {8, 24, 24, 64,  64,   200,   200,    1000,
                               8, 24, 64, 200, 3000, 20000, 100000, 3 * kMiB};
    return std::memset(std::malloc(kMix[choice % std::size(kMix)]), kMark, 1);
  }

  std::array<std::atomic<void*>, 16> shelf_;
  std::vector<std::jthread> threads_;
};

// gperftools 499, snmalloc 630
TEST_F(Fork, ChildrenOfABusyProcessUseOtherThreadsBlocks) {
  // The profiles share their fork handlers, so only the default one gets the long run.
  const int forks = std::strcmp(std::getenv("SECHEAP_OPTIONS"), "profile=balanced") == 0 ? 1000 : 100;
  Churn churn(2);
  for (int i = 0; i < forks; ++i)
    ASSERT_EQ(status_of_child([&] { return churn.replace_every_block(); }), 0) << i;
}

TEST_F(Fork, AChildStartsThreadsAndForksAgain) {
  Churn churn(2);
  const auto child = [&] {
    bool intact = false;
    std::jthread([&] { intact = churn.replace_every_block(); }).join();
    return intact && status_of_child([&] { return churn.replace_every_block(); }) == 0;
  };
  for (int i = 0; i < 10; ++i) ASSERT_EQ(status_of_child(child), 0);
}

TEST_F(Fork, TheParentDoesNotSeeTheChildsWrites) {
  for (const size_t size : kSizes) {
    void* block = filled(size, 1);
    EXPECT_EQ(status_of_child([&] { return holds_only(block, size, 1) && std::memset(block, 2, size); }), 0);
    EXPECT_TRUE(holds_only(block, size, 1)) << size;
    std::free(block);
  }
}

TEST_F(Fork, ForkHandlersMayAllocate) {
  const auto allocate = [] {
    for (const size_t size : kSizes) std::free(std::malloc(size));
  };
  const auto child = [&] {
    return pthread_atfork(allocate, allocate, allocate) == 0 && status_of_child([] { return true; }) == 0;
  };
  EXPECT_EQ(status_of_child(child), 0);
}

// mimalloc 1377
TEST_F(Threads, ExitAmidAllocatingThreadsKeepsItsCode) {
  for (int i = 0; i < 10; ++i) {
    std::fflush(nullptr);
    const int status = status_of_child([]() -> bool {
      const Churn churn(3);
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
      std::exit(7);
    });
    ASSERT_EQ(status, W_EXITCODE(7, 0));
  }
}

// MinHook 99
TEST_F(Threads, LibrariesLoadAndUnloadAmidAllocation) {
  const Churn churn(2);
  std::atomic<int> loads = 0;
  const auto load_repeatedly = [&] {
    for (int i = 0; i < 100; ++i) {
      void* plugin = dlopen((bin_dir() / "liblinux_plugin.so").c_str(), RTLD_NOW);
      if (plugin == nullptr) return;
      std::free(reinterpret_cast<void* (*)(size_t)>(dlsym(plugin, "plugin_allocate"))(100));
      dlclose(plugin);
      ++loads;
    }
  };
  std::jthread other(load_repeatedly);
  load_repeatedly();
  other.join();
  EXPECT_EQ(loads, 200);
}

// The key renews itself, so its destructor also runs after SecHeap has released the thread's buffers.
TEST_F(Threads, ThreadExitDestructorsMayAllocate) {
  static pthread_key_t key;
  static std::atomic<int> calls = 0;
  ASSERT_EQ(pthread_key_create(&key,
                               [](void* block) {
                                 std::free(block);
                                 for (const size_t size : kSizes) std::free(std::malloc(size));
                                 if (++calls % PTHREAD_DESTRUCTOR_ITERATIONS != 0)
                                   pthread_setspecific(key, std::malloc(40));
                               }),
            0);
  for (int i = 0; i < 20; ++i) std::jthread([] { pthread_setspecific(key, std::malloc(40)); }).join();
  EXPECT_EQ(calls, 20 * PTHREAD_DESTRUCTOR_ITERATIONS);
}

TEST_F(Threads, TheSmallestStackIsEnough) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN), 0);
  const auto work = [](void*) -> void* {
    for (size_t i = 0; i < 3000; ++i) std::free(std::malloc(kSizes[i % std::size(kSizes)]));
    return nullptr;
  };
  pthread_t thread{};
  ASSERT_EQ(pthread_create(&thread, &attributes, work, nullptr), 0);
  EXPECT_EQ(pthread_join(thread, nullptr), 0);
}

}  // namespace
}  // namespace secheap::test
