// How to leave a stack frame. Both systems' unwind tables are read into an UnwindRow.
//
// The processor's abi.h numbers the registers as those tables do, and has read_own_registers(). Its
// frame_rule.h defines FrameRule, which holds the usual rows in a few bits.
#pragma once

#include "arch/abi.h"

namespace secheap::arch {

// How to compute the canonical frame address (CFA), or a register of the caller: `base` plus `offset`, or the
// word that is saved there plus `addend`.
struct RegisterRule {
  // The bases that are no registers.
  static constexpr uint8_t kCfa = kRegisterCount;
  static constexpr uint8_t kUnchanged = kCfa + 1;
  static constexpr uint8_t kUndefined = kCfa + 2;

  static constexpr RegisterRule from(uint64_t origin, int64_t distance = 0) {
    if (origin > kUnchanged || distance != static_cast<int32_t>(distance)) return {kUndefined};
    return {static_cast<uint8_t>(origin), false, 0, static_cast<int32_t>(distance)};
  }
  [[nodiscard]] constexpr RegisterRule plus(int64_t more) const {
    return is_saved ? RegisterRule{kUndefined} : from(base, offset + more);
  }
  // The word at the address that this rule gives.
  [[nodiscard]] constexpr RegisterRule saved() const {
    return is_saved ? RegisterRule{kUndefined} : RegisterRule{base, true, 0, offset};
  }

  uint8_t base = kUnchanged;
  bool is_saved = false;
  uint8_t addend = 0;
  int32_t offset = 0;
};

struct UnwindRow {
  RegisterRule cfa{RegisterRule::kUndefined};
  RegisterRule registers[kRegisterCount];
  bool is_signal_frame = false;  // Its return address is the interrupted instruction.
};

}  // namespace secheap::arch

#include "arch/x86/frame_rule.h"
#ifdef _WIN64
#include "arch/x86/windows/unwind.h"
#endif
