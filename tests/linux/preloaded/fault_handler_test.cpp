// A program's own handling of faults and of page protection, as in virtual machines and collectors.
#include <sys/mman.h>

#include <csetjmp>
#include <csignal>
#include <vector>

#include "fixture.h"

namespace secheap::test {
namespace {

using FaultHandler = Preloaded;

sigjmp_buf recovery;
void* volatile fault_address = nullptr;

volatile char* forbidden_page() {
  return static_cast<char*>(mmap(nullptr, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

void install(void (*handler)(int, siginfo_t*, void*), int flags = 0) {
  struct sigaction action{};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | flags;
  sigaction(SIGSEGV, &action, nullptr);
}

void recover(int /*signal*/, siginfo_t* info, void* /*context*/) {
  fault_address = info->si_addr;
  siglongjmp(recovery, 1);
}

void unprotect(int /*signal*/, siginfo_t* info, void* /*context*/) {
  fault_address = info->si_addr;
  mprotect(info->si_addr, 1, PROT_READ | PROT_WRITE);
}

int recurse(const volatile char* caller) {
  volatile char frame[1024] = {*caller};
  return frame[0] != 0 ? 0 : recurse(frame) + frame[1];
}

bool ends_by_segv(int status) { return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV; }

TEST_F(FaultHandler, GetsTheProgramsOwnFaults) {
  const auto child = [] {
    install(recover);
    volatile char* const page = forbidden_page();
    if (sigsetjmp(recovery, 1) == 0) page[5] = 1;
    return fault_address == page + 5;
  };
  EXPECT_EQ(status_of_child(child), 0);
}

TEST_F(FaultHandler, CanBeSetBySignal) {
  const auto child = [] {
    std::signal(SIGSEGV, [](int) { _exit(0); });
    *forbidden_page() = 1;
    return false;
  };
  EXPECT_EQ(status_of_child(child), 0);
}

TEST_F(FaultHandler, IsWhatSigactionReadsBack) {
  const auto child = [] {
    install(recover, SA_NODEFER);
    struct sigaction current{};
    sigaction(SIGSEGV, nullptr, &current);
    return current.sa_sigaction == recover && (current.sa_flags & SA_NODEFER) != 0;
  };
  EXPECT_EQ(status_of_child(child), 0);
}

// A write barrier: the fault is on the heap's memory, but inside a live block.
TEST_F(FaultHandler, ResumesAfterAFaultOnABlockThatTheProgramProtected) {
  for (const size_t size : {4 * kKiB, 64 * kKiB, 4 * kMiB}) {
    const auto child = [size] {
      install(unprotect);
      auto* block = static_cast<char*>(valloc(size));
      if (mprotect(block, 4096, PROT_READ) != 0) return false;
      *static_cast<volatile char*>(block) = 1;
      const bool faulted_there = fault_address == block;
      std::free(block);
      return faulted_there;
    };
    EXPECT_EQ(status_of_child(child), 0) << size;
  }
}

TEST_F(FaultHandler, CatchesAStackOverflowOnItsOwnStack) {
  const auto child = [] {
    std::vector<char> memory(64 * kKiB);
    const stack_t stack{.ss_sp = memory.data(), .ss_size = memory.size()};
    sigaltstack(&stack, nullptr);
    install([](int, siginfo_t*, void*) { _exit(0); }, SA_ONSTACK);
    return recurse("") == 1;
  };
  EXPECT_EQ(status_of_child(child), 0);
}

TEST_F(FaultHandler, WithoutOneAFaultEndsTheProcessAsUsual) {
  EXPECT_PRED1(ends_by_segv, status_of_child([] { return *forbidden_page() == 0; }));
  EXPECT_PRED1(ends_by_segv, status_of_child([] { return raise(SIGSEGV) == 0; }));
}

TEST_F(FaultHandler, AOneShotHandlerRunsOnce) {
  const auto child = [] {
    install([](int, siginfo_t*, void*) {}, SA_RESETHAND);
    return *forbidden_page() == 0;
  };
  EXPECT_PRED1(ends_by_segv, status_of_child(child));
}

}  // namespace
}  // namespace secheap::test
