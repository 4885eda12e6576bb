// The usual frame of x86-64, for arch/unwind.h, which includes this.
#pragma once

namespace secheap::arch {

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

  static constexpr FrameRule of(const UnwindRow& row) {
    const RegisterRule cfa = row.cfa;
    const auto is_in_frame = [&](RegisterRule rule) {
      return rule.is_saved && rule.addend == 0 && (rule.base == RegisterRule::kCfa || rule.base == cfa.base);
    };
    const auto from_cfa = [&](RegisterRule rule) {
      return int64_t{rule.offset} - (rule.base == RegisterRule::kCfa ? 0 : cfa.offset);
    };
    const RegisterRule pc = row.registers[kReturnAddress];
    const RegisterRule fp = row.registers[kFramePointer];
    const bool is_plain = is_in_frame(pc) && from_cfa(pc) == return_offset() && !row.is_signal_frame &&
                          row.registers[kStackPointer].base == RegisterRule::kUnchanged &&
                          (is_in_frame(fp) || fp.base == RegisterRule::kUnchanged) && !cfa.is_saved &&
                          (cfa.base == kStackPointer || cfa.base == kFramePointer);
    if (!is_plain) return FrameRule(Kind::kUnusual);
    return make(cfa.base == kStackPointer ? Kind::kFromSp : Kind::kFromFp, cfa.offset, fp.is_saved,
                from_cfa(fp));
  }

  static constexpr FrameRule from_bits(uint64_t word) {
    FrameRule rule;
    rule.bits_ = static_cast<uint32_t>(word);
    return rule;
  }

  [[nodiscard]] constexpr uint32_t bits() const { return bits_ & ((1U << kBits) - 1); }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits() >> 24); }
  [[nodiscard]] constexpr uintptr_t cfa_offset() const { return uintptr_t{bits_ & 0xffff} * 8; }
  static constexpr intptr_t return_offset() { return -8; }
  [[nodiscard]] constexpr bool saves_fp() const { return fp_slot() != kNoSlot; }
  [[nodiscard]] constexpr intptr_t fp_offset() const { return intptr_t{fp_slot()} * 8; }

 private:
  static constexpr int8_t kNoSlot = -1;  // The return address is there.

  [[nodiscard]] constexpr int8_t fp_slot() const { return static_cast<int8_t>(bits_ >> 16); }

  uint32_t bits_ = 0;
};

}  // namespace secheap::arch
