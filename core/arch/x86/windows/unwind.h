// Reads the unwind tables of x64, for arch/unwind.h, which includes this. The system's unwinder trusts the
// tables, and faults with them. Nothing here faults, whatever they say.
#pragma once

namespace secheap::arch {

// UWOP_*.
enum UnwindOperation : uint8_t {
  kPush = 0,
  kAllocateLarge = 1,
  kAllocateSmall = 2,
  kSetFrameRegister = 3,
  kSave = 4,
  kSaveFar = 5,
  kEpilog = 6,
  kSaveXmm = 8,
  kSaveXmmFar = 9,
  kMachineFrame = 10,
};

// Its codes follow, two bytes each, and then the entry that it is chained to.
struct UnwindInfo {
  uint8_t version : 3;
  uint8_t flags : 5;
  uint8_t prolog_size;
  uint8_t code_count;
  uint8_t frame_register : 4;
  uint8_t frame_offset : 4;
};

// Zero for what is not known here.
constexpr size_t slots_of(unsigned operation, unsigned argument, unsigned version) {
  switch (operation) {
    case kPush:
    case kAllocateSmall:
    case kSetFrameRegister:
    case kMachineFrame:
      return 1;
    case kSave:
    case kSaveXmm:
      return 2;
    case kSaveFar:
    case kSaveXmmFar:
      return 3;
    case kAllocateLarge:
      return argument == 0 ? 2 : 3;
    case kEpilog:
      return version == 2 ? 1 : 0;
    default:
      return 0;
  }
}

// Undoes the part of one table's prolog that has run. `progress` is how far the code has come in its
// function. The row's CFA stands for the stack pointer meanwhile.
inline bool undo_prolog(const UnwindInfo& info, size_t progress, UnwindRow& row) {
  const bool has_frame = info.frame_register != 0 && progress >= info.prolog_size;
  if ((info.version != 1 && info.version != 2) ||
      (has_frame && row.registers[info.frame_register].base != RegisterRule::kUnchanged))
    return false;
  RegisterRule& top = row.cfa;
  const RegisterRule frame =
      has_frame ? RegisterRule::from(info.frame_register, -16 * int64_t{info.frame_offset}) : top;
  const auto* codes = reinterpret_cast<const uint16_t*>(&info + 1);
  for (size_t i = 0; i < info.code_count;) {
    const unsigned operation = codes[i] >> 8 & 0xf;
    const unsigned argument = codes[i] >> 12;
    const size_t slots = slots_of(operation, argument, info.version);
    if (slots == 0 || i + slots > info.code_count) return false;
    const int64_t size = slots == 1   ? int64_t{argument} * 8 + 8
                         : slots == 2 ? int64_t{codes[i + 1]} * 8
                                      : int64_t{codes[i + 2]} << 16 | codes[i + 1];
    const bool has_run = progress >= info.prolog_size || (codes[i] & 0xffU) <= progress;
    i += slots;
    if (!has_run) continue;
    if (operation == kPush) {
      row.registers[argument] = top.saved();
      top = top.plus(8);
    } else if (operation == kSave || operation == kSaveFar) {
      row.registers[argument] = frame.plus(size).saved();
    } else if (operation == kAllocateSmall || operation == kAllocateLarge) {
      top = top.plus(size);
    } else if (operation == kSetFrameRegister) {
      top = frame;
    } else if (operation == kMachineFrame) {
      top = top.plus(argument != 0 ? 8 : 0);  // An error code.
      row.registers[kReturnAddress] = top.saved();
      top = top.plus(24).saved();
    }
  }
  return row.registers[kStackPointer].base == RegisterRule::kUnchanged;
}

// The row for `pc`, which lies in `function` of the module at `base`. A null function is a leaf.
// `memory.has(start, size)` says whether a part of the tables can be read.
template <class Memory>
bool read_unwind_row(uintptr_t base, const RUNTIME_FUNCTION* function, uintptr_t pc, Memory& memory,
                     UnwindRow& row) {
  constexpr int kLongestChain = 32;
  row = {.cfa = {kStackPointer}};
  for (int links = 0; function != nullptr; ++links) {
    if (links == kLongestChain || !memory.has(function, sizeof *function)) return false;
    // An odd offset leads to another entry, not to unwind information.
    if (function->UnwindData % 2 != 0) {
      function = pointer_to<const RUNTIME_FUNCTION>(base + function->UnwindData - 1);
      continue;
    }
    const size_t progress = links == 0 ? pc - base - function->BeginAddress : SIZE_MAX;
    const auto* info = pointer_to<const UnwindInfo>(base + function->UnwindData);
    if (!memory.has(info, sizeof *info) || !memory.has(info, sizeof *info + size_t{2} * info->code_count) ||
        !undo_prolog(*info, progress, row))
      return false;
    if ((info->flags & UNW_FLAG_CHAININFO) == 0) break;
    function = pointer_to<const RUNTIME_FUNCTION>(address_of(info + 1) + 2 * align_up(info->code_count, 2));
  }
  if (row.registers[kReturnAddress].base == RegisterRule::kUnchanged) {
    row.registers[kReturnAddress] = row.cfa.saved();
    row.cfa = row.cfa.plus(8);
  }
  return true;
}

}  // namespace secheap::arch
