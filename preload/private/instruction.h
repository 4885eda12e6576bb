// As much of an x86-64 instruction as it takes to move it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace secheap::preload {

struct Instruction {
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

  size_t length = 0;
  Flow flow = Flow::kOn;
  uint8_t condition = 0;
  size_t displacement_at = 0;  // Of an operand that is relative to the next instruction. Zero if none is.
  const uint8_t* target = nullptr;  // Of a direct branch, or of that operand.

  [[nodiscard]] bool is_direct_branch() const { return flow >= Flow::kJump && flow <= Flow::kCall; }
};

// `code` is what a compiler made.
Instruction decode(const uint8_t* code);

}  // namespace secheap::preload
