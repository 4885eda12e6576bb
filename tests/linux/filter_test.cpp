// The interpreter of seccomp filters. The kernel runs each filter too, and must agree.
#include "os/linux/sandbox.h"

#include <gmock/gmock.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstddef>
#include <vector>

namespace secheap {
namespace {

using Steps = std::vector<sock_filter>;

// It ignores its arguments, and never fails by itself.
constexpr os::Call kCall{SYS_getppid, {0x1111'2222'3333'4444, 1, 2, 3, 4, -2}};
constexpr uint32_t kArguments = offsetof(seccomp_data, args);

sock_filter step(int code, uint32_t k = 0, uint8_t if_true = 0, uint8_t if_false = 0) {
  return {static_cast<uint16_t>(code), if_true, if_false, k};
}
sock_filter set_a(uint32_t value) { return step(BPF_LD | BPF_IMM, value); }
sock_filter set_x(uint32_t value) { return step(BPF_LDX | BPF_IMM, value); }
sock_filter read_input(uint32_t offset) { return step(BPF_LD | BPF_ABS, offset); }
sock_filter answer(uint32_t verdict) { return step(BPF_RET | BPF_K, verdict); }

Steps operator+(Steps first, const Steps& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Allowed, refused, or killed in any way.
uint32_t kernels_verdict(const Steps& steps) {
  Steps filter = Steps{read_input(offsetof(seccomp_data, nr)), step(BPF_JMP | BPF_JEQ, kCall.number, 1, 0),
                       answer(SECCOMP_RET_ALLOW), set_a(0)} +
                 steps;
  const sock_fprog program{static_cast<uint16_t>(filter.size()), filter.data()};
  const pid_t child = fork();
  if (child == 0) {
    prctl(PR_SET_DUMPABLE, 0);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) != 0)
      _exit(2);
    _exit(os::enter_kernel(kCall) == -EDOM ? 1 : 0);
  }
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGSYS) return SECCOMP_RET_KILL_THREAD;
  EXPECT_TRUE(WIFEXITED(status) && WEXITSTATUS(status) < 2) << "the kernel did not take the filter";
  return status == 0 ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO;
}

void expect_verdict(const Steps& steps, uint32_t verdict) {
  EXPECT_EQ(os::verdict_of(steps, kCall), verdict);
  EXPECT_EQ(kernels_verdict(steps), verdict);
}

void expect_result(const Steps& steps, uint32_t value) {
  SCOPED_TRACE(testing::Message() << "last step " << steps.back().code << ", value " << value);
  const auto allow_if = [](uint32_t wanted) {
    return Steps{step(BPF_JMP | BPF_JEQ, wanted, 0, 1), answer(SECCOMP_RET_ALLOW),
                 answer(SECCOMP_RET_ERRNO | EDOM)};
  };
  expect_verdict(steps + allow_if(value), SECCOMP_RET_ALLOW);
  expect_verdict(steps + allow_if(value + 1), SECCOMP_RET_ERRNO);
}

TEST(Filter, ReadsTheCall) {
  expect_result({read_input(offsetof(seccomp_data, nr))}, SYS_getppid);
  expect_result({read_input(offsetof(seccomp_data, arch))}, AUDIT_ARCH_X86_64);
  expect_result({read_input(kArguments)}, 0x3333'4444);
  expect_result({read_input(kArguments + 4)}, 0x1111'2222);
  for (uint32_t index = 1; index < 5; ++index) expect_result({read_input(kArguments + 8 * index)}, index);
  expect_result({read_input(kArguments + 40)}, 0xFFFF'FFFE);
  expect_result({read_input(kArguments + 44)}, 0xFFFF'FFFF);
  expect_result({step(BPF_LD | BPF_LEN)}, 64);
  expect_result({step(BPF_LDX | BPF_LEN), step(BPF_MISC | BPF_TXA)}, 64);
}

TEST(Filter, ComputesWithAConstantOrWithX) {
  constexpr uint32_t kLeft = 0x8000'000C;
  constexpr std::pair<int, uint32_t> kWithSix[] = {
      {BPF_ADD, 0x8000'0012}, {BPF_SUB, 0x8000'0006}, {BPF_MUL, 0x48},  {BPF_DIV, 0x1555'5557}, {BPF_AND, 4},
      {BPF_OR, 0x8000'000E},  {BPF_XOR, 0x8000'000A}, {BPF_LSH, 0x300}, {BPF_RSH, 0x0200'0000}};
  for (const auto& [operation, result] : kWithSix) {
    expect_result({set_a(kLeft), set_x(1), step(BPF_ALU | operation, 6)}, result);
    expect_result({set_a(kLeft), set_x(6), step(BPF_ALU | operation | BPF_X, 1)}, result);
  }
  expect_result({set_a(kLeft), step(BPF_ALU | BPF_NEG)}, 0x7FFF'FFF4);
  expect_result({set_a(1), set_x(33), step(BPF_ALU | BPF_LSH | BPF_X)}, 2);
}

TEST(Filter, DivisionByZeroKills) {
  expect_verdict({set_a(1), set_x(0), step(BPF_ALU | BPF_DIV | BPF_X), answer(SECCOMP_RET_ALLOW)},
                 SECCOMP_RET_KILL_THREAD);
}

TEST(Filter, MovesValuesBetweenRegistersAndMemory) {
  const Steps stored{set_a(5), set_x(7), step(BPF_ST, 0), step(BPF_STX, 15), set_a(0), set_x(0)};
  expect_result(stored + Steps{step(BPF_LD | BPF_MEM, 15)}, 7);
  expect_result(stored + Steps{step(BPF_LDX | BPF_MEM, 0), step(BPF_MISC | BPF_TXA)}, 5);
  expect_result({set_a(9), step(BPF_MISC | BPF_TAX), step(BPF_ALU | BPF_ADD | BPF_X)}, 18);
}

TEST(Filter, ComparesWithoutSign) {
  const Steps ends{answer(SECCOMP_RET_ERRNO | EDOM), answer(SECCOMP_RET_ALLOW)};
  for (const uint32_t a : {5U, 6U, 8U, 0x8000'0000U}) {
    const std::pair<int, bool> jumps[] = {
        {BPF_JEQ, a == 6}, {BPF_JGT, a > 6}, {BPF_JGE, a >= 6}, {BPF_JSET, (a & 6) != 0}};
    for (const auto& [jump, holds] : jumps) {
      SCOPED_TRACE(testing::Message() << "jump " << jump << " with " << a);
      expect_verdict(Steps{set_a(a), step(BPF_JMP | jump, 6, 1, 0)} + ends,
                     holds ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO);
      expect_verdict(Steps{set_a(a), set_x(6), step(BPF_JMP | jump | BPF_X, 0, 0, 1)} + ends,
                     holds ? SECCOMP_RET_ERRNO : SECCOMP_RET_ALLOW);
    }
  }
}

TEST(Filter, JumpsFurtherThanAByteCounts) {
  expect_result(Steps{set_a(1), step(BPF_JMP | BPF_JA, 300)} + Steps(301, step(BPF_ALU | BPF_ADD, 1)), 2);
}

TEST(Filter, AnswersWithoutTheData) {
  expect_verdict({set_a(SECCOMP_RET_ERRNO | EDOM), step(BPF_RET | BPF_A)}, SECCOMP_RET_ERRNO);
  expect_verdict({set_a(SECCOMP_RET_ALLOW), step(BPF_RET | BPF_A)}, SECCOMP_RET_ALLOW);
  for (const uint32_t verdict : {SECCOMP_RET_KILL_PROCESS, SECCOMP_RET_TRAP, SECCOMP_RET_LOG})
    EXPECT_EQ(os::verdict_of(Steps{answer(verdict | 7)}, kCall), verdict);
}

}  // namespace
}  // namespace secheap
