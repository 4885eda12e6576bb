// What it takes to leave an x86-64 frame, and a cache of that by return address.
#pragma once

#include <atomic>

#include "base/bits.h"

namespace secheap::os {

// The canonical frame address (CFA) is the caller's stack pointer. The return address lies just below it.
class FrameRule {
 public:
  enum class Kind : uint8_t {
    kUnknown,
    kFromSp,
    kFromFp,
    kOutermost,
    kUnusual,  // Only a full unwinder can leave this frame.
  };
  static constexpr unsigned kBits = 27;

  constexpr FrameRule() = default;
  constexpr explicit FrameRule(Kind kind) : bits_(static_cast<uint32_t>(kind) << 24) {}

  // The CFA is `cfa_offset` bytes above rsp or rbp. The caller's rbp is `fp_offset` bytes from the CFA.
  static constexpr FrameRule make(Kind base, int64_t cfa_offset, bool saves_fp, int64_t fp_offset) {
    const int64_t words = cfa_offset / 8;
    const int64_t slot = saves_fp ? fp_offset / 8 : kNoSlot;
    const bool slot_fits = fp_offset % 8 == 0 && slot != kNoSlot && slot >= INT8_MIN && slot <= INT8_MAX;
    if (cfa_offset % 8 != 0 || words <= 0 || words > UINT16_MAX || (saves_fp && !slot_fits))
      return FrameRule(Kind::kUnusual);
    return from_bits(FrameRule(base).bits_ | static_cast<uint32_t>((slot & 0xff) << 16 | words));
  }

  static constexpr FrameRule from_bits(uint64_t word) {
    FrameRule rule;
    rule.bits_ = static_cast<uint32_t>(word);
    return rule;
  }

  [[nodiscard]] constexpr uint32_t bits() const { return bits_ & ((1U << kBits) - 1); }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits() >> 24); }
  [[nodiscard]] constexpr uintptr_t cfa_offset() const { return uintptr_t{bits_ & 0xffff} * 8; }
  [[nodiscard]] constexpr bool saves_fp() const { return fp_slot() != kNoSlot; }
  [[nodiscard]] constexpr intptr_t fp_offset() const { return intptr_t{fp_slot()} * 8; }

 private:
  static constexpr int8_t kNoSlot = -1;  // The return address is there.

  [[nodiscard]] constexpr int8_t fp_slot() const { return static_cast<int8_t>(bits_ >> 16); }

  uint32_t bits_ = 0;
};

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

struct FrameRegisters {
  uintptr_t pc;
  uintptr_t sp;
  uintptr_t fp;
};

// Walks outwards from `start`, and is false if it meets a frame that needs a full unwinder. `stack` has:
//
//   add(pc)           takes a frame; false if it wants no more
//   find_rule(pc)     the rule for an address that is not in its first place in the cache
//   can_read(address) whether a word there may be read
template <class Stack>
SECHEAP_INLINE bool follow_rules(const RuleCache& cache, const FrameRegisters& start, Stack& stack) {
  using enum FrameRule::Kind;
  uintptr_t pc = start.pc;
  uintptr_t sp = start.sp;
  // Most frames save rbp and few need it, so it is read only then.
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
    if (!stack.can_read(cfa - sizeof pc)) return false;
    // A branch here would often be mispredicted.
    fp_place += (cfa + rule.fp_offset() - fp_place) & (0 - uintptr_t{rule.saves_fp()});
    pc = *pointer_to<uintptr_t>(cfa - sizeof pc);
    sp = cfa;
  }
  return true;
}

}  // namespace secheap::os
