// Waits beside a thread that sweeps all the time. None may end early, and each must end.
#include <netinet/in.h>
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <numeric>
#include <thread>
#include <vector>

#include "subject.h"

namespace secheap::test {
namespace {

using Clock = std::chrono::steady_clock;
constexpr int kMilliseconds = 100;
constexpr timespec kTimeout{0, kMilliseconds * 1'000'000L};

void beside_sweeps(const std::vector<std::function<void()>>& jobs) {
  std::atomic<size_t> left{jobs.size()};
  std::vector<std::jthread> threads;
  threads.reserve(jobs.size());
  for (const auto& job : jobs) {
    threads.emplace_back([&] {
      job();
      --left;
    });
  }
  while (left != 0) churn(kMiB);
}

// A socket's timeout is counted in ticks, and may end one early.
std::function<void()> in_full(const std::function<bool()>& times_out) {
  return [=] {
    const auto start = Clock::now();
    require(times_out() && Clock::now() - start >= std::chrono::milliseconds(kMilliseconds - 11));
  };
}

int with_timeout(int file) {
  const timeval limit{0, kMilliseconds * 1000L};
  require(setsockopt(file, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) == 0);
  return file;
}

int silent_socket() {
  int ends[2];
  require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  return with_timeout(ends[0]);
}

bool accept_times_out() {
  const int file = with_timeout(socket(AF_UNIX, SOCK_STREAM, 0));
  const sockaddr unnamed{AF_UNIX};
  require(bind(file, &unnamed, sizeof unnamed.sa_family) == 0 && listen(file, 1) == 0);
  return accept(file, nullptr, nullptr) == -1 && errno == EAGAIN;
}

bool semaphore_times_out() {
  sem_t never;
  timespec end{};
  sem_init(&never, 0, 0);
  clock_gettime(CLOCK_MONOTONIC, &end);
  end = {end.tv_sec + (end.tv_nsec + kTimeout.tv_nsec) / 1'000'000'000,
         (end.tv_nsec + kTimeout.tv_nsec) % 1'000'000'000};
  return sem_clockwait(&never, CLOCK_MONOTONIC, &end) == -1 && errno == ETIMEDOUT;
}

void wait_in_full() {
  sigset_t all;
  std::memset(&all, 0xFF, sizeof all);
  beside_sweeps({
      in_full([] { return nanosleep(&kTimeout, nullptr) == 0; }),
      in_full([] { return poll(nullptr, 0, kMilliseconds) == 0; }),
      in_full([&] { return ppoll(nullptr, 0, &kTimeout, &all) == 0; }),
      in_full([&] { return sigtimedwait(&all, nullptr, &kTimeout) == -1 && errno == EAGAIN; }),
      in_full([] {
        timeval limit{0, kMilliseconds * 1000L};
        return select(0, nullptr, nullptr, nullptr, &limit) == 0;
      }),
      in_full([] {
        epoll_event event{};
        return epoll_wait(epoll_create1(0), &event, 1, kMilliseconds) == 0;
      }),
      in_full([] {
        char byte = 0;
        return read(silent_socket(), &byte, 1) == -1 && errno == EAGAIN;
      }),
      in_full([] {
        char byte = 0;
        return recv(silent_socket(), &byte, 1, 0) == -1 && errno == EAGAIN;
      }),
      in_full(accept_times_out),
      in_full(semaphore_times_out),
  });
}

// The reader is slow, so each call sleeps with a part of its bytes moved.
void move_in_full() {
  std::vector<int> sent(kMiB);
  std::iota(sent.begin(), sent.end(), 0);
  constexpr ssize_t kSize = kMiB * sizeof(int);
  int pipe_ends[2];
  int ends[2];
  require(pipe(pipe_ends) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
  beside_sweeps({
      [&] {
        const iovec halves[] = {{sent.data(), kSize / 2}, {&sent[kMiB / 2], kSize / 2}};
        require(write(pipe_ends[1], sent.data(), kSize) == kSize && writev(pipe_ends[1], halves, 2) == kSize);
        close(pipe_ends[1]);
      },
      [&] {
        char piece[32 * 1024];
        for (ssize_t size = 0; (size = read(pipe_ends[0], piece, sizeof piece)) != 0; usleep(300))
          require(size > 0 && send(ends[0], piece, static_cast<size_t>(size), 0) == size);
      },
      [&] {
        for (int round = 0; round < 2; ++round) {
          std::vector<int> got(kMiB);
          require(recv(ends[1], got.data(), kSize, MSG_WAITALL) == kSize && got == sent);
        }
      },
  });
}

void be_interrupted() {
  struct sigaction action = {};
  action.sa_handler = [](int) {};
  sigaction(SIGUSR1, &action, nullptr);
  std::atomic<pthread_t> sleeper{0};
  std::atomic<bool> has_woken{false};
  beside_sweeps({[&] {
                   sleeper = pthread_self();
                   require(pause() == -1 && errno == EINTR);
                   has_woken = true;
                 },
                 [&] {
                   while (usleep(20000) == 0 && !has_woken) {
                     if (sleeper != 0) pthread_kill(sleeper, SIGUSR1);
                   }
                 }});
}

}  // namespace

Scenarios wait_scenarios() {
  return {{"wait", wait_in_full}, {"move", move_in_full}, {"interrupt", be_interrupted}};
}

}  // namespace secheap::test
