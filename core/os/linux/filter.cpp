#include "os/linux/filter.h"

#include <linux/seccomp.h>

#include <array>
#include <bit>

namespace secheap::os {
namespace {

uint32_t compute(uint32_t operation, uint32_t a, uint32_t b) {
  // clang-format off
  switch (operation) {
    case BPF_ADD: return a + b;
    case BPF_SUB: return a - b;
    case BPF_MUL: return a * b;
    case BPF_DIV: return a / b;
    case BPF_AND: return a & b;
    case BPF_OR:  return a | b;
    case BPF_XOR: return a ^ b;
    case BPF_LSH: return a << (b % 32);
    case BPF_RSH: return a >> (b % 32);
    default:      return 0 - a;
  }
  // clang-format on
}

uint32_t distance_of_jump(const sock_filter& step, uint32_t a, uint32_t b) {
  // clang-format off
  switch (BPF_OP(step.code)) {
    case BPF_JEQ:  return a == b ? step.jt : step.jf;
    case BPF_JGT:  return a > b ? step.jt : step.jf;
    case BPF_JGE:  return a >= b ? step.jt : step.jf;
    case BPF_JSET: return (a & b) != 0 ? step.jt : step.jf;
    default:       return step.k;
  }
  // clang-format on
}

struct Memory {
  std::array<uint32_t, sizeof(seccomp_data) / 4> input;
  std::array<uint32_t, BPF_MEMWORDS> scratch{};

  [[nodiscard]] uint32_t load(const sock_filter& step) const {
    if (BPF_MODE(step.code) == BPF_ABS) return input[step.k / 4];
    if (BPF_MODE(step.code) == BPF_MEM) return scratch[step.k];
    return BPF_MODE(step.code) == BPF_LEN ? sizeof(seccomp_data) : step.k;
  }
};

}  // namespace

uint32_t verdict_of(std::span<const sock_filter> filter, const Call& call) {
  seccomp_data data{static_cast<int>(call.number), arch::kSeccompMachine,
                    reinterpret_cast<uintptr_t>(&verdict_of)};
  for (size_t i = 0; i < std::size(data.args); ++i) data.args[i] = static_cast<uint64_t>(call.arguments[i]);
  Memory memory{std::bit_cast<decltype(Memory::input)>(data)};
  uint32_t a = 0;
  uint32_t x = 0;
  for (size_t at = 0; at < filter.size(); ++at) {
    const sock_filter& step = filter[at];
    const uint32_t operand = BPF_SRC(step.code) == BPF_X ? x : step.k;
    switch (BPF_CLASS(step.code)) {
      case BPF_LD:
        a = memory.load(step);
        break;
      case BPF_LDX:
        x = memory.load(step);
        break;
      case BPF_ST:
        memory.scratch[step.k] = a;
        break;
      case BPF_STX:
        memory.scratch[step.k] = x;
        break;
      case BPF_ALU:
        if (BPF_OP(step.code) == BPF_DIV && operand == 0) return SECCOMP_RET_KILL_THREAD;
        a = compute(BPF_OP(step.code), a, operand);
        break;
      case BPF_JMP:
        at += distance_of_jump(step, a, operand);
        break;
      case BPF_RET:
        return (BPF_RVAL(step.code) == BPF_A ? a : step.k) & SECCOMP_RET_ACTION_FULL;
      default:
        BPF_MISCOP(step.code) == BPF_TAX ? x = a : a = x;
    }
  }
  return SECCOMP_RET_KILL_PROCESS;
}

}  // namespace secheap::os
