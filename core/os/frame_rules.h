// The two ways to walk a stack: by rules that are cached by return address, and by whole rows of the unwind
// tables.
#pragma once

#include <algorithm>
#include <atomic>

#include "arch/unwind.h"
#include "base/bits.h"

namespace secheap::os {

using arch::FrameRule, arch::RegisterRule, arch::UnwindRow;

// From the system's tables, for the frame that `pc` returns into. Never unknown.
FrameRule read_frame_rule(uintptr_t pc);

// An entry is one word that holds both its key and its rule, so threads and signal handlers need no order
// among them. A key has four places in one cache line, and nearly always takes the first.
class RuleCache {
 public:
  static constexpr unsigned kKeyBits = 51;

  // Null if there is no memory. The cache lasts as long as the process.
  static RuleCache* open();
  // Null before open().
  SECHEAP_INLINE static RuleCache* get() { return instance_.load(std::memory_order_acquire); }

  [[nodiscard]] SECHEAP_INLINE FrameRule find_in(unsigned way, uint64_t key) const {
    const uint64_t entry = entries_[index_of(key, way)].load(std::memory_order_relaxed);
    if (entry >> FrameRule::kBits != tag_of(key, way)) [[unlikely]] {
      return {};
    }
    return FrameRule::from_bits(entry);
  }

  [[nodiscard]] SECHEAP_INLINE FrameRule find(uint64_t key) const {
    for (unsigned way = 0; way < kWays; ++way) {
      const FrameRule rule = find_in(way, key);
      if (rule.kind() != FrameRule::Kind::kUnknown) return rule;
    }
    return {};
  }

  void add(uint64_t key, FrameRule rule);
  void forget(uint64_t first_key, uint64_t count);

 private:
  static constexpr unsigned kIndexBits = 16;
  static constexpr size_t kEntries = size_t{1} << kIndexBits;
  static constexpr unsigned kWays = 4;
  static_assert(kKeyBits - kIndexBits + std::countr_zero(kWays) + FrameRule::kBits == 64);

  static constexpr size_t index_of(uint64_t key, unsigned way) { return (key % kEntries) ^ way; }
  static constexpr uint64_t tag_of(uint64_t key, unsigned way) { return (key >> kIndexBits) * kWays + way; }

  static inline constinit std::atomic<RuleCache*> instance_{nullptr};

  std::atomic<uint64_t> entries_[kEntries];
};

// Walks outwards from `start`, and is false if it meets a frame that needs a full unwinder. `stack` has:
//
//   add(pc)           takes a frame; false if it wants no more
//   find_rule(pc)     the rule for an address that is not in its first place in the cache
//   can_read(address) whether a word there may be read
template <class Stack>
SECHEAP_INLINE bool follow_rules(const RuleCache& cache, const arch::FrameRegisters& start, Stack& stack) {
  using enum FrameRule::Kind;
  uintptr_t pc = start.pc;
  uintptr_t sp = start.sp;
  // Most frames save the frame pointer and few need it, so it is read only then.
  uintptr_t fp_place = address_of(&start.fp);
  while (pc != 0 && stack.add(pc)) {
    FrameRule rule = cache.find_in(0, pc);
    uintptr_t cfa = sp + rule.cfa_offset();
    if (rule.kind() != kFromSp) [[unlikely]] {
      if (rule.kind() == kUnknown) rule = stack.find_rule(pc);
      if (rule.kind() == kOutermost) break;
      if (rule.kind() == kUnusual || !stack.can_read(fp_place)) return false;
      cfa = (rule.kind() == kFromFp ? *pointer_to<uintptr_t>(fp_place) : sp) + rule.cfa_offset();
      // A change of stacks, or a loop.
      if (cfa <= sp) return false;
    }
    if (!stack.can_read(cfa + FrameRule::return_offset())) return false;
    // A branch here would often be mispredicted.
    fp_place += (cfa + rule.fp_offset() - fp_place) & (0 - uintptr_t{rule.saves_fp()});
    pc = *pointer_to<uintptr_t>(cfa + FrameRule::return_offset());
    sp = cfa;
  }
  return true;
}

// Zero stands for a value that is not known. `values` has the registers, and then the CFA.
template <class Stack>
uintptr_t evaluate(RegisterRule rule, const uintptr_t* values, Stack& stack) {
  if (rule.base > RegisterRule::kCfa) return 0;
  const uintptr_t sum = values[rule.base] + rule.offset;
  if (!rule.is_saved) return sum;
  return stack.can_read(sum) ? load_word(pointer_to(sum)) + rule.addend : 0;
}

// The full unwinder. It adds at most `capacity` frames, from the caller's caller on. `stack` has add() and
// can_read(), and:
//
//   read_row(pc, row) false if no sound table covers the call that returns to `pc`
//   kMayChange        whether a caller's frame may lie on another stack
template <class Stack>
SECHEAP_INLINE void follow_rows(Stack& stack, size_t capacity) {
  using arch::kRegisterCount, arch::kReturnAddress, arch::kStackPointer;
  // Wrong tables may lead round in a circle, through frames that are left out.
  constexpr size_t kMostOwnFrames = 64;
  uintptr_t values[kRegisterCount + 1] = {};
  arch::read_own_registers(values);
  UnwindRow row;
  for (size_t step = 0; step < capacity + kMostOwnFrames; ++step) {
    if (!stack.read_row(values[kReturnAddress] + (row.is_signal_frame ? 1 : 0), row)) break;
    const uintptr_t cfa = values[RegisterRule::kCfa] = evaluate(row.cfa, values, stack);
    if (!Stack::kMayChange && cfa <= values[kStackPointer]) break;
    values[kReturnAddress] = 0;
    uintptr_t caller[kRegisterCount];
    for (size_t at = 0; at < kRegisterCount; ++at) {
      const RegisterRule rule = row.registers[at];
      const uintptr_t unchanged = at == kStackPointer ? cfa : values[at];
      caller[at] = rule.base == RegisterRule::kUnchanged ? unchanged : evaluate(rule, values, stack);
    }
    std::ranges::copy(caller, values);
    if (values[kReturnAddress] == 0 || !stack.add(values[kReturnAddress])) break;
  }
}

}  // namespace secheap::os
