#include "arch/x86/instruction.h"

#include <cstring>
#include <initializer_list>

namespace secheap::arch {
namespace {

struct Range {
  constexpr Range(int only) : first(only), last(only) {}  // NOLINT(google-explicit-constructor)
  constexpr Range(int from, int to) : first(from), last(to) {}
  int first;
  int last;
};

constexpr bool among(int opcode, std::initializer_list<Range> ranges) {
  for (const Range range : ranges) {
    if (opcode >= range.first && opcode <= range.last) return true;
  }
  return false;
}

struct Opcode {
  int map = 0;  // 1 after 0F, 2 after 0F 38, 3 after 0F 3A.
  int value = 0;
  bool is_narrow = false;
  bool is_wide = false;
  bool has_short_address = false;
};

Opcode read_opcode(const uint8_t*& at) {
  Opcode opcode;
  for (; among(*at, {0x26, 0x2E, 0x36, 0x3E, {0x64, 0x67}, 0xF0, 0xF2, 0xF3}) || is_rex(*at); ++at) {
    opcode.has_short_address |= *at == 0x67;
    opcode.is_narrow |= *at == 0x66;
    opcode.is_wide = (*at & 0xF8) == 0x48;
  }
  // In 32 bits these three are older instructions, unless a form follows that those do not have.
  if (among(*at, {0x62, 0xC4, 0xC5}) && (kIs64Bit || at[1] >= 0xC0)) {
    opcode.map = *at == 0xC5 ? 1 : at[1] & 7;
    at += *at == 0xC5 ? 2 : *at == 0xC4 ? 3 : 4;
  } else if (*at == 0x0F) {
    opcode.map = at[1] == 0x38 ? 2 : at[1] == 0x3A ? 3 : 1;
    at += opcode.map == 1 ? 1 : 2;
  }
  opcode.value = *at++;
  return opcode;
}

bool has_operand_byte(Opcode opcode) {
  const int value = opcode.value;
  if (opcode.map == 1) {
    return !among(value, {{0x05, 0x09}, 0x0B, 0x0E, {0x30, 0x37}, 0x77}) &&
           !among(value, {{0x80, 0x8F}, {0xA0, 0xA2}, {0xA8, 0xAA}, {0xC8, 0xCF}});
  }
  if (opcode.map != 0) return true;
  if (value < 0x40) return (value & 7) < 4;
  return among(value, {0x62, 0x63, 0x69, 0x6B, {0x80, 0x8F}, 0xC0, 0xC1, {0xC4, 0xC7}}) ||
         among(value, {{0xD0, 0xD3}, {0xD8, 0xDF}, 0xF6, 0xF7, 0xFE, 0xFF});
}

// For the opcodes that start with 0F.
size_t escaped_immediate_size(Opcode opcode) {
  if (opcode.map != 1) return opcode.map == 3 ? 1 : 0;
  if (among(opcode.value, {{0x80, 0x8F}})) return 4;
  return among(opcode.value, {0x0F, {0x70, 0x73}, 0xA4, 0xAC, 0xBA, 0xC2, {0xC4, 0xC6}}) ? 1 : 0;
}

// `extension` is the middle field of the operand byte.
size_t immediate_size(Opcode opcode, int extension) {
  if (opcode.map != 0) return escaped_immediate_size(opcode);
  const int value = opcode.value;
  const size_t full = opcode.is_narrow && !opcode.is_wide ? 2 : 4;
  if (value < 0x40) return (value & 7) == 4 ? 1 : (value & 7) == 5 ? full : 0;
  if (value == 0xF6 || value == 0xF7) return extension > 1 ? 0 : value == 0xF6 ? 1 : full;
  if (among(value, {{0xB8, 0xBF}})) return opcode.is_wide ? 8 : full;
  if (among(value, {0x68, 0x69, 0x81, 0xA9, 0xC7})) return full;
  if (among(value, {0x6A, 0x6B, {0x70, 0x80}, 0x82, 0x83, 0xA8, {0xB0, 0xB7}}) ||
      among(value, {0xC0, 0xC1, 0xC6, 0xCD, 0xD4, 0xD5, {0xE0, 0xE7}, 0xEB}))
    return 1;
  if (among(value, {{0xA0, 0xA3}})) return sizeof(void*) / (opcode.has_short_address ? 2 : 1);
  if (!kIs64Bit && among(value, {0x9A, 0xEA})) return full + 2;
  if (among(value, {0xE8, 0xE9})) return 4;
  if (among(value, {0xC2, 0xCA})) return 2;
  return value == 0xC8 ? 3 : 0;
}

Flow flow_of(Opcode opcode, int extension) {
  const int value = opcode.value;
  if (opcode.map == 1 && among(value, {{0x80, 0x8F}})) return Flow::kConditionalJump;
  if (opcode.map == 1) return value == 0x1F ? Flow::kPadding : value == 0x0B ? Flow::kEnd : Flow::kOn;
  if (opcode.map != 0) return Flow::kOn;
  if (among(value, {{0x70, 0x7F}})) return Flow::kConditionalJump;
  if (among(value, {{0xE0, 0xE3}})) return Flow::kLoop;
  if (value == 0xFF) return extension == 2 ? Flow::kIndirectCall : extension == 4 ? Flow::kEnd : Flow::kOn;
  if (value == 0xE9 || value == 0xEB) return Flow::kJump;
  if (value == 0x90 || value == 0xCC) return Flow::kPadding;
  return value == 0xE8 ? Flow::kCall : value == 0xC2 || value == 0xC3 ? Flow::kEnd : Flow::kOn;
}

int32_t read_offset(const uint8_t* at, size_t size) {
  int32_t offset = *at < 0x80 ? *at : *at - 0x100;
  if (size == sizeof offset) std::memcpy(&offset, at, sizeof offset);
  return offset;
}

}  // namespace

Instruction decode(const uint8_t* code) {
  Instruction instruction;
  const uint8_t* at = code;
  const Opcode opcode = read_opcode(at);
  int extension = 0;
  if (has_operand_byte(opcode)) {
    const int mode = *at >> 6;
    extension = *at >> 3 & 7;
    int base = *at++ & 7;
    if (kIs64Bit && mode == 0 && base == 5) instruction.displacement_at = static_cast<size_t>(at - code);
    const bool is_16_bit = !kIs64Bit && opcode.has_short_address;
    if (!is_16_bit && mode != 3 && base == 4) base = *at++ & 7;
    if (mode == 2 || (mode == 0 && base == (is_16_bit ? 6 : 5))) at += is_16_bit ? 2 : 4;
    if (mode == 1) ++at;
  }
  const size_t immediate = immediate_size(opcode, extension);
  const uint8_t* next = at + immediate;
  instruction.length = static_cast<size_t>(next - code);
  instruction.flow = flow_of(opcode, extension);
  instruction.condition = static_cast<uint8_t>(opcode.value & 0xF);
  if (instruction.is_direct_branch()) instruction.target = next + read_offset(at, immediate);
  if (instruction.displacement_at != 0)
    instruction.target = next + read_offset(code + instruction.displacement_at, 4);
  return instruction;
}

}  // namespace secheap::arch
