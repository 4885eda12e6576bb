// A signal handler may call exit() at any instruction, as many handlers of Ctrl-C do. Here the processor
// steps through correct calls, and the check at exit runs after each step. A false report ends the program.
#include <ucontext.h>

#include <csignal>
#include <cstdio>
#include <random>

#include "../start.h"
#include "heap/front/heap.h"
#include "native/native_quarantine.h"

namespace secheap::test {
namespace {

constexpr greg_t kTrapFlag = 0x100;

volatile sig_atomic_t stepping = 0;
size_t steps = 0;
NativeQuarantine* quarantine = nullptr;

void on_step(int /*signal*/, siginfo_t* /*info*/, void* context) {
  greg_t& flags = static_cast<ucontext_t*>(context)->uc_mcontext.gregs[REG_EFL];
  flags = stepping != 0 ? flags | kTrapFlag : flags & ~kTrapFlag;
  ++steps;
  quarantine != nullptr ? quarantine->check_all() : heap::check_at_exit();
}

// Sizes that were in demand fall out of it when the stepping starts.
template <class Allocate, class Free>
bool step_through(Allocate allocate, Free free) {
  struct {
    char* start;
    size_t size;
  } blocks[256] = {};
  std::minstd_rand random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto churn = [&](size_t rounds, size_t small) {
    for (size_t round = 0; round < rounds; ++round) {
      auto& [start, size] = blocks[random() % std::size(blocks)];
      if (start != nullptr) free(start, size);
      size = round % 2 == 0 ? 1100 + random() % 3000 : small + 16 * (random() % 2);
      start = static_cast<char*>(allocate(size));
      start[0] = start[size / 2] = start[size - 1] = 1;
    }
  };
  churn(4000, 104);
  steps = 0;
  stepping = 1;
  const bool raised = std::raise(SIGTRAP) == 0;
  churn(300, 600);
  stepping = 0;
  std::printf("%zu steps\n", steps);
  return raised && steps > 10'000;
}

bool run() {
  start_core();
  struct sigaction action = {};
  action.sa_sigaction = on_step;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGTRAP, &action, nullptr);

  const bool stepped = step_through([](size_t size) { return heap::allocate(size, 0); },
                                    [](void* block, size_t /*size*/) { heap::deallocate(block, 0); });
  quarantine = NativeQuarantine::create([](void* /*heap*/, void* block) { std::free(block); }, nullptr, false,
                                        [](const void* /*block*/) { return false; });
  return stepped && step_through(
                        [](size_t size) {
                          void* block = quarantine->reuse(size);
                          return block != nullptr ? block : std::malloc(size);
                        },
                        [](void* block, size_t size) { quarantine->hold(block, size, true); });
}

}  // namespace
}  // namespace secheap::test

int main() { return secheap::test::run() ? 0 : 1; }  // NOLINT(bugprone-exception-escape)
