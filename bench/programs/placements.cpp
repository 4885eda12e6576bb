// Usage: bench_placements SCENE SIZE TRIALS COUNT
//
// In each trial, sets up a scene and then allocates COUNT blocks of SIZE bytes. It writes their addresses to
// standard output as 64-bit words, for bench/entropy to study. A scene that frees a pattern first writes
// COUNT words more: the addresses that it freed, in that order, padded with zeros.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <thread>
#include <vector>

namespace {

using Blocks = std::vector<void*>;

void fill(Blocks& blocks, size_t size) {
  for (void*& block : blocks) {
    block = std::malloc(size);
    if (block == nullptr) std::abort();
  }
}

void print(const Blocks& blocks) {
  const size_t written =
      std::fwrite(static_cast<const void*>(blocks.data()), sizeof(void*), blocks.size(), stdout);
  if (written != blocks.size() || std::fflush(stdout) != 0) std::abort();
}

void in_new_thread(size_t size, size_t count) {
  Blocks blocks(count);
  std::thread(fill, std::ref(blocks), size).join();
  print(blocks);
  for (void* block : blocks) std::free(block);
}

// A release lets go of half of the quarantine at most, so it takes many. The blocks are small, because large
// ones wait apart, and of another size class than the one under study.
void flush_quarantine(size_t size) {
  constexpr size_t kBytes = 12 << 20;
  const size_t other = size > 1500 ? 1000 : 3000;
  for (size_t freed = 0; freed < kBytes; freed += other) std::free(std::malloc(other));
}

// `Chosen` picks blocks by their rank in memory.
template <bool (*Chosen)(size_t rank, size_t count)>
void after_frees(size_t size, size_t count) {
  Blocks old(count);
  Blocks freed(count);
  Blocks fresh(count);
  fill(old, size);
  std::ranges::sort(old);
  for (size_t rank = 0, next = 0; rank < count; ++rank) {
    if (Chosen(rank, count)) freed[next++] = old[rank];
  }
  print(freed);
  for (void* block : freed) std::free(block);
  flush_quarantine(size);
  fill(fresh, size);
  print(fresh);
}

bool one(size_t rank, size_t count) { return rank == count / 4; }
bool run(size_t rank, size_t count) { return rank >= count / 4 && rank < count / 4 + 64; }
bool alternate(size_t rank, size_t /*count*/) { return rank % 2 == 0; }
bool all(size_t /*rank*/, size_t /*count*/) { return true; }

struct Scene {
  std::string_view name;
  void (*trial)(size_t size, size_t count);
  bool in_own_process = true;  // Otherwise a trial finds the heap as the last one left it.
};

constexpr Scene kScenes[] = {{"first-thread", in_new_thread},
                             {"later-thread", in_new_thread, false},
                             {"free-one", after_frees<one>},
                             {"free-run", after_frees<run>},
                             {"free-alternate", after_frees<alternate>},
                             {"free-all", after_frees<all>}};

bool play(const Scene& scene, size_t size, size_t count) {
  if (!scene.in_own_process) {
    scene.trial(size, count);
    return true;
  }
  const pid_t child = fork();
  if (child == 0) {
    scene.trial(size, count);
    _exit(0);
  }
  int status = 0;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

}  // namespace

int main(int argc, char** argv) {
  for (const Scene& scene : kScenes) {
    if (argc != 5 || scene.name != argv[1]) continue;
    for (size_t left = std::strtoul(argv[3], nullptr, 10); left > 0; --left) {
      if (!play(scene, std::strtoul(argv[2], nullptr, 10), std::strtoul(argv[4], nullptr, 10))) return 1;
    }
    return 0;
  }
  std::fputs("usage: bench_placements SCENE SIZE TRIALS COUNT\n", stderr);
  return 2;
}
