// What fork has to mean under the strict profile.
// NOLINTBEGIN(clang-analyzer-unix.Malloc)
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <functional>
#include <latch>
#include <thread>
#include <vector>

#include "scenario.h"

namespace secheap::test {
namespace {

template <class Work>
pid_t start_child(Work work) {
  const pid_t child = fork();
  require(child >= 0);
  if (child != 0) return child;
  work();
  _exit(0);
}

int status_of(pid_t child) {
  int status = 0;
  require(waitpid(child, &status, 0) == child);
  return status;
}

template <class Work>
void in_child(Work work) {
  require(status_of(start_child(work)) == 0);
}

void keep_writes_apart(size_t /*unused*/, size_t /*unused*/) {
  std::vector<std::pair<char*, size_t>> blocks;
  for (size_t size = 1; size < 3'000'000; size += 1 + size / 8) blocks.emplace_back(filled(size, 'o'), size);
  const auto replace = [&](char expected, char value) {
    for (const auto& [block, size] : blocks) {
      require(block[0] == expected && block[size - 1] == expected);
      std::memset(block, value, size);
    }
    for (size_t i = 0; i < 2000; ++i) std::free(filled(i, value));
  };
  int gate[2];
  require(pipe(gate) == 0);
  const pid_t child = start_child([&] {
    char byte = 0;
    require(read(gate[0], &byte, 1) == 1);
    replace('o', 'c');
    in_child([&] { replace('c', 'g'); });
    replace('c', 'c');
    for (const auto& [block, size] : blocks) std::free(block);
  });
  replace('o', 'p');
  require(write(gate[1], "", 1) == 1 && status_of(child) == 0);
  replace('p', 'p');
}

void read_freed_in_child(size_t size, size_t freed_by_child) {
  char* block = filled(size, 1);
  if (freed_by_child == 0) std::free(block);
  const int status = status_of(start_child([&] {
    if (freed_by_child != 0) std::free(block);
    load(block);
  }));
  require(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
  if (freed_by_child != 0) require(load(block) == 1);
}

// Each writer counts in a block, then in private memory, then in another block. They block every signal.
void snapshot_amid_writers(size_t forks, size_t /*unused*/) {
  using Count = std::atomic<uint64_t>;
  static std::array<Count, 2> middle;
  const std::array<Count*, 2> first{new Count, new Count};
  const std::array<Count*, 2> last{new (filled(400, 0)) Count, new (filled(400, 0)) Count};
  const auto write = [&](const std::stop_token& stop, size_t writer) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    for (uint64_t count = 1; !stop.stop_requested(); ++count) {
      *first[writer] = count;
      middle[writer] = count;
      *last[writer] = count;
      if (writer == 1 && count % 64 == 0) std::thread([] { std::free(filled(100, 1)); }).join();
    }
  };
  const std::jthread writers[] = {std::jthread(write, 0), std::jthread(write, 1)};
  for (size_t i = 0; i < forks; ++i) {
    in_child([&] {
      for (const size_t writer : {0, 1}) {
        require(*first[writer] >= middle[writer] && middle[writer] >= *last[writer] &&
                *last[writer] + 1 >= *first[writer]);
      }
      std::thread([] { std::free(filled(100, 1)); }).join();
    });
  }
}

// In the child, libc resets the lock of each stream before any fork handler runs.
void keep_stream_locked(size_t /*unused*/, size_t /*unused*/) {
  FILE* stream = std::fopen("/dev/null", "w");
  std::latch locked(1);
  std::latch checked(1);
  const std::jthread holder([&] {
    flockfile(stream);
    locked.count_down();
    checked.wait();
    funlockfile(stream);
  });
  locked.wait();
  in_child([&] { require(ftrylockfile(stream) == 0); });
  require(ftrylockfile(stream) != 0);
  checked.count_down();
}

// No wait fails for the forks, and those with a timeout end though forks come more often than that.
void leave_waits_alone(size_t /*unused*/, size_t /*unused*/) {
  int gate[2];
  sem_t semaphore;
  require(pipe(gate) == 0 && sem_init(&semaphore, 0, 0) == 0);
  char* buffer = filled(8, 0);
  const std::jthread reader([&] { require(read(gate[0], buffer, 1) == 1 && buffer[0] == 'x'); });
  std::jthread taker([&] {
    const timespec far{time(nullptr) + 1000, 0};
    require(sem_timedwait(&semaphore, &far) == 0);
  });
  const std::function<int()> waits[] = {
      [] { return usleep(100'000); },
      [] { return poll(nullptr, 0, 100); },
      [] {
        timeval time{0, 100'000};
        return select(0, nullptr, nullptr, nullptr, &time);
      },
      [] {
        epoll_event event{};
        return epoll_wait(epoll_create1(0), &event, 1, 100);
      },
  };
  std::atomic<size_t> ended = 0;
  std::vector<std::jthread> sleepers;
  for (const auto& wait : waits) {
    sleepers.emplace_back([&] {
      const auto start = std::chrono::steady_clock::now();
      require(wait() == 0 && std::chrono::steady_clock::now() - start >= std::chrono::milliseconds(100));
      ++ended;
    });
  }
  while (ended < std::size(waits)) in_child([] {});
  require(sem_post(&semaphore) == 0);
  taker.join();
  require(setuid(getuid()) == 0);  // It uses the same signal.
  require(write(gate[1], "x", 1) == 1);
}

// A copy of the heap would cost a fault for each of its pages.
void spawn_without_copy(size_t /*unused*/, size_t /*unused*/) {
  constexpr size_t kPages = 4000;
  for (size_t i = 0; i < 2 * kPages; ++i) filled(2000, 1);
  const auto faults_of = [](auto work) {
    rusage before{};
    rusage after{};
    getrusage(RUSAGE_SELF, &before);
    work();
    getrusage(RUSAGE_SELF, &after);
    return static_cast<size_t>(after.ru_minflt - before.ru_minflt);
  };
  require(faults_of([] { in_child([] {}); }) >= kPages);
  require(faults_of([] {
            char* arguments[] = {strdup("true"), nullptr};
            pid_t child = 0;
            require(posix_spawnp(&child, arguments[0], nullptr, nullptr, arguments, environ) == 0);
            require(status_of(child) == 0);
            require(std::system("true") == 0);  // NOLINT(cert-env33-c)
            child = vfork();                    // NOLINT(*vfork,*unsafe-functions)
            if (child == 0) _exit(0);
            require(status_of(child) == 0);
          }) < kPages / 8);
}

void need_no_files(size_t /*unused*/, size_t /*unused*/) {
  const rlimit none{0, 0};
  require(setrlimit(RLIMIT_FSIZE, &none) == 0);
  std::thread([] { std::free(filled(100, 1)); }).join();
  keep_writes_apart(0, 0);
  require(dup(0) == 5);  // After the three streams and that pipe.
}

}  // namespace
}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap::test;  // NOLINT(google-build-using-namespace)
  return run_scenario(argc, argv,
                      {{"apart", keep_writes_apart},
                       {"read", read_freed_in_child},
                       {"writers", snapshot_amid_writers},
                       {"stream", keep_stream_locked},
                       {"waits", leave_waits_alone},
                       {"spawn", spawn_without_copy},
                       {"no-files", need_no_files}});
}
// NOLINTEND(clang-analyzer-unix.Malloc)
