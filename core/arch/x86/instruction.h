// As much of an instruction as it takes to pass over it or to move it, in this build's own mode.
#pragma once

#include "arch/words.h"

namespace secheap::arch {

enum class Flow : uint8_t {
  kOn,
  kPadding,
  kJump,
  kConditionalJump,
  kLoop,  // A conditional jump that has no long form.
  kCall,
  kIndirectCall,
  kEnd,  // A return, an indirect jump or a trap.
};

struct Instruction {
  size_t length = 0;
  Flow flow = Flow::kOn;
  uint8_t condition = 0;
  size_t displacement_at = 0;  // Of an operand that is relative to the next instruction. Zero if none is.
  const uint8_t* target = nullptr;  // Of a direct branch, or of that operand.

  [[nodiscard]] bool is_direct_branch() const { return flow >= Flow::kJump && flow <= Flow::kCall; }
};

constexpr bool is_rex(uint8_t byte) { return kIs64Bit && (byte & 0xF0) == 0x40; }

// Exact for what a compiler made. Other bytes get some length that is not zero.
Instruction decode(const uint8_t* code);

}  // namespace secheap::arch
