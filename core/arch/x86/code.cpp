#include "arch/code.h"

#include <algorithm>

#include "arch/x86/instruction.h"

namespace secheap::arch {
namespace {

constexpr ptrdiff_t kLongestInstruction = 15;
constexpr uint8_t kJump = 0xE9;
constexpr uint8_t kLandingPad[] = {0xF3, 0x0F, 0x1E, 0xFA};  // endbr64

// Decoding falls into step within a few instructions, wherever it starts. This counts how many of
// kLongestInstruction such starts find an instruction that begins at `opcode`, but for its prefixes.
ptrdiff_t votes_for(Code code, const uint8_t* opcode) {
  constexpr ptrdiff_t kRunUp = 48;
  const auto is_prefix = [](uint8_t byte) {
    constexpr uint8_t kPrefixes[] = {0x2E, 0x3E, 0x66, 0x67, 0xF2, 0xF3};
    return is_rex(byte) || std::ranges::find(kPrefixes, byte) != std::end(kPrefixes);
  };
  ptrdiff_t votes = 0;
  for (ptrdiff_t start = 0; start < kLongestInstruction; ++start) {
    const uint8_t* at = surroundings(code, opcode, kRunUp + start, 0).data();
    for (const uint8_t* next = at; next <= opcode; next += instruction_size(next)) at = next;
    if (std::all_of(at, opcode, is_prefix)) ++votes;
  }
  return votes;
}

}  // namespace

Code surroundings(Code code, const uint8_t* at, ptrdiff_t before, ptrdiff_t behind) {
  const ptrdiff_t offset = at - code.data();
  return {code.data() + std::max<ptrdiff_t>(offset - before, 0),
          code.data() + std::min(offset + behind, std::ssize(code))};
}

size_t instruction_size(const uint8_t* instruction) { return decode(instruction).length; }

bool is_movable(const uint8_t* instruction) {
  const Instruction decoded = decode(instruction);
  return (decoded.flow == Flow::kOn || decoded.flow == Flow::kPadding) && decoded.displacement_at == 0;
}

bool may_be_instruction(Code code, const uint8_t* opcode) { return votes_for(code, opcode) != 0; }

uint8_t* wrapped_by(const uint8_t* function) {
  constexpr uint8_t kBeforeCall[] = {0x48, 0x83, 0xEC, 0x28, 0xE8};  // sub rsp, 40; call
  constexpr uint8_t kAfterCall[] = {0x48, 0x83, 0xC4, 0x28, 0xC3};   // add rsp, 40; ret
  if (std::memcmp(function, kBeforeCall, sizeof kBeforeCall) == 0 &&
      std::memcmp(function + sizeof kBeforeCall + sizeof(int32_t), kAfterCall, sizeof kAfterCall) == 0) {
    function += sizeof kBeforeCall - 1;
  } else if (*function != kJump) {
    return nullptr;
  }
  return pointer_to<uint8_t>(address_of(decode(function).target));
}

uint8_t* find_padding(Code code, const uint8_t* from) {
  constexpr uint8_t kTraps[kJumpSize] = {0xCC, 0xCC, 0xCC, 0xCC, 0xCC};
  const Code close = surroundings(code, from + kShortJumpSize, kShortReach, kShortReach);
  for (size_t at = 0; at + kJumpSize <= close.size(); ++at) {
    if (std::memcmp(&close[at], kTraps, kJumpSize) == 0 && votes_for(code, &close[at]) == kLongestInstruction)
      return &close[at];
  }
  return nullptr;
}

uint8_t* patch_site(void* function) {
  auto* code = static_cast<uint8_t*>(function);
  return std::memcmp(code, kLandingPad, sizeof kLandingPad) == 0 ? code + sizeof kLandingPad : code;
}

bool has_room_for_jump(const uint8_t* site, const uint8_t* end) {
  if (end <= site) return false;
  const uint8_t* at = site;
  while (at < end || at < site + kJumpSize) {
    const Instruction instruction = decode(at);
    if (at >= end && instruction.flow != Flow::kPadding) return false;
    if (instruction.is_direct_branch() && instruction.target > site && instruction.target < site + kJumpSize)
      return false;
    if (at < end && at + instruction.length > end) return false;
    at += instruction.length;
  }
  return true;
}

void Assembler::copy(const uint8_t* bytes, size_t count) {
  std::memcpy(out_, bytes, count);
  out_ += count;
  address_ += count;
}

void Assembler::relative(std::initializer_list<uint8_t> opcode, const void* target) {
  constexpr uint8_t kDistance[sizeof(int32_t)] = {};
  copy(opcode.begin(), opcode.size());
  copy(kDistance, sizeof kDistance);
  aim(sizeof kDistance, target);
}

void Assembler::aim(size_t from_end, const void* target) const {
  const auto distance = static_cast<uint32_t>(address_of(target) - address_);
  std::memcpy(out_ - from_end, &distance, sizeof distance);
}

void Assembler::jump(const void* target) { relative({kJump}, target); }

void Assembler::short_jump(const void* target) {
  const uint8_t bytes[] = {0xEB, static_cast<uint8_t>(address_of(target) - address_ - kShortJumpSize)};
  copy(bytes, sizeof bytes);
}

// In 32 bits the operand is no distance, but the address itself.
void Assembler::jump_through(const void* const* slot) {
  const uintptr_t at = address_of(static_cast<const void*>(slot));
  relative({0xFF, 0x25}, pointer_to(at + (kIs64Bit ? 0 : address_ + kIndirectJumpSize)));
}

#ifndef _WIN32

static bool has_shadow_stack() {
  uintptr_t pointer = 0;
  asm volatile("rdsspq %0" : "+r"(pointer));  // The instruction does nothing without one.
  return pointer != 0;
}

bool Assembler::move_prologue(const uint8_t* site, const void*& spare) {
  copy(kLandingPad, sizeof kLandingPad);
  const uint8_t* at = site;
  while (at < site + kJumpSize) {
    const Instruction instruction = decode(at);
    const uint8_t* next = at + instruction.length;
    if (instruction.flow == Flow::kLoop) return false;
    if (instruction.flow == Flow::kCall || instruction.flow == Flow::kIndirectCall) {
      // A call has to return into the function itself, where an exception can unwind.
      if (instruction.target == nullptr || has_shadow_stack()) return false;
      spare = next;
      relative({0xFF, 0x35}, static_cast<const void*>(&spare));  // push
      instruction.flow == Flow::kCall ? jump(instruction.target) : relative({0xFF, 0x25}, instruction.target);
      return true;
    }
    if (instruction.flow == Flow::kJump) {
      jump(instruction.target);
    } else if (instruction.flow == Flow::kConditionalJump) {
      relative({0x0F, static_cast<uint8_t>(0x80 | instruction.condition)}, instruction.target);
    } else {
      copy(at, instruction.length);
      if (instruction.displacement_at != 0)
        aim(instruction.length - instruction.displacement_at, instruction.target);
    }
    at = next;
  }
  jump(at);
  return true;
}

#endif

}  // namespace secheap::arch
