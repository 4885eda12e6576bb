// Reads the unwind tables of loaded modules. No content of a table makes these functions fault.
#pragma once

#include "os/frame_rules.h"

namespace secheap::os {

// DWARF's numbers for the registers of x86-64.
inline constexpr uint8_t kRbp = 6;
inline constexpr uint8_t kRsp = 7;
inline constexpr uint8_t kReturnAddress = 16;
inline constexpr uint8_t kRegisterCount = 17;

// How to compute the canonical frame address (CFA), or a register of the caller: `base` plus `offset`, or the
// word that is saved there plus `addend`.
struct RegisterRule {
  // The bases that are no registers.
  static constexpr uint8_t kCfa = kRegisterCount;
  static constexpr uint8_t kUnchanged = kCfa + 1;
  static constexpr uint8_t kUndefined = kCfa + 2;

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

// The row for the frame that `pc` returns into. False if no sound table covers the call.
bool read_unwind_row(uintptr_t pc, UnwindRow& row);

// The same in the form that the cache holds. Never unknown.
FrameRule read_frame_rule(uintptr_t pc);

}  // namespace secheap::os
