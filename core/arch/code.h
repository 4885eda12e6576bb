// Reads and writes machine code, for the hooks of both systems. The processor's code.h adds:
//
//   kJumpSize, kShortJumpSize, kIndirectJumpSize   the bytes that the Assembler's three jumps take
//   kJumpReach, kShortReach                        how far the first two lead, either way
//   find_long_references(code, base, finder), find_short_references(code, finder)
//
// The last two look at every byte, since code cannot be told from data. For whatever looks like a branch to
// `target`, or takes that address, they call finder.note(target, opcode). For what looks like the use of a
// jump table of 32-bit distances from `origin`, they call finder.in_table(table, origin, opcode). `base` is
// the start of the module.
#pragma once

#include <initializer_list>
#include <span>

#include "arch/cpu.h"

namespace secheap::arch {

using Code = std::span<uint8_t>;

// The bytes around `at`, as far as they lie in `code`.
Code surroundings(Code code, const uint8_t* at, ptrdiff_t before, ptrdiff_t behind);

size_t instruction_size(const uint8_t* instruction);
// Whether it does not branch, and does the same at any address.
bool is_movable(const uint8_t* instruction);
// False if the `opcode` that a search has found in `code` surely lies inside another instruction.
bool may_be_instruction(Code code, const uint8_t* opcode);
// The function that `function` merely passes its arguments to, by a jump or by a call. Null if it does more.
uint8_t* wrapped_by(const uint8_t* function);
// kJumpSize bytes of padding in `code` that a short jump at `from` can reach. Null if there are none.
uint8_t* find_padding(Code code, const uint8_t* from);

// Where a jump may go into the function: after the mark that an indirect call has to land on.
uint8_t* patch_site(void* function);
// For a function that ends at `end`. The jump may cover padding after it, but nothing that it branches to.
bool has_room_for_jump(const uint8_t* site, const uint8_t* end);

class Assembler {
 public:
  // Writes to `out` what is to run at `address`.
  Assembler(uint8_t* out, const void* address) : out_(out), address_(address_of(address)) {}
  explicit Assembler(uint8_t* out) : Assembler(out, out) {}

  void copy(const uint8_t* bytes, size_t count);
  void jump(const void* target);
  void short_jump(const void* target);
  // To the address that `slot` will hold.
  void jump_through(const void* const* slot);
  // Writes at most kMostMovedBytes that stand for the instructions that a jump at `site` covers, and go on
  // after them. The code keeps a word in `spare`. False if they cannot be moved. Only Linux has this.
  bool move_prologue(const uint8_t* site, const void*& spare);

 private:
  // An instruction that ends in the distance to `target`.
  void relative(std::initializer_list<uint8_t> opcode, const void* target);
  // Sets the distance that starts this many bytes before the end of the last instruction.
  void aim(size_t from_end, const void* target) const;

  uint8_t* out_;
  uintptr_t address_;
};

}  // namespace secheap::arch

#include "arch/x86/code.h"
