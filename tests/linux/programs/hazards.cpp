// Usage: linux_hazards NAME [ARGUMENT...]. Prints "done" if all went well.
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "hazard.h"

namespace secheap::test {

void need(bool condition, const char* what) {
  if (condition) return;
  dprintf(STDOUT_FILENO, "failed: %s (errno %d)\n", what, errno);
  _exit(1);
}

void churn(size_t rounds) {
  constexpr size_t kSizes[] = {24, 200, 1500, 3000, 20'000, 100'000};
  static void* kept[128];
  for (size_t round = 0; round < rounds; ++round) {
    const size_t size = round % 97 == 0 ? (2 + round % 3) * kMiB : kSizes[round % std::size(kSizes)];
    void*& block = kept[round % std::size(kept)];
    block = std::realloc(block, size + size / 2);
    need(block != nullptr, "realloc");
    std::free(block);
    block = std::malloc(size);
    need(block != nullptr, "malloc");
    std::memset(block, 1, size);
  }
}

void in_child(void (*work)()) {
  const pid_t child = fork();
  if (child == 0) {
    work();
    _exit(0);
  }
  int status = -1;
  need(waitpid(child, &status, 0) == child && status == 0, "the child");
}

}  // namespace secheap::test

int main(int argc, char** argv) {
  using namespace secheap::test;
  for (const Hazards& hazards : {exec_hazards(), memory_hazards(), page_hazards(), sandbox_hazards(),
                                 signal_hazards(), tuned_hazards(), wrapper_hazards()}) {
    for (const Hazard& hazard : hazards) {
      if (argc < 2 || hazard.name != argv[1]) continue;
      hazard.run(argv + 2);
      return write(STDOUT_FILENO, "done\n", 5) == 5 ? 0 : 1;
    }
  }
  return 2;
}
