// Finds out whether a function's first bytes may be overwritten. Hand-written code often enters another
// function just past its start, and a compiler may put the head of a loop there.
#pragma once

#include <span>

#include "arch/code.h"
#include "engine/module.h"

namespace secheap::hook {

struct Prologue {
  // More than any patch takes.
  static constexpr size_t kSize = 32;

  BYTE* code = nullptr;   // Null for none.
  size_t sealed = kSize;  // No branch leads into this many bytes, other than to the first.

  // Whether the instructions that make way for a jump are all sealed.
  [[nodiscard]] bool has_room_for_jump() const;
};

// Lowers each `sealed` for the module's jumps, calls, jump tables, pointers and exports.
void find_branches(const Module& module, std::span<Prologue> prologues);

// The section that holds `address`. Empty unless it has code that can be read.
arch::Code code_around(const Module& module, uintptr_t address);

}  // namespace secheap::hook
