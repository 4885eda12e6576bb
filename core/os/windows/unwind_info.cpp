#include "os/windows/unwind_info.h"

#include <cstring>

#include "os/pages.h"

#ifdef _WIN64

namespace secheap::os {
namespace {

using Kind = FrameRule::Kind;

constexpr unsigned kRsp = 4;
constexpr unsigned kRbp = 5;

// UWOP_*.
enum Operation : uint8_t {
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
size_t slots_of(unsigned operation, unsigned argument, unsigned version) {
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
// function.
template <class Undoer>
bool undo_codes(const UnwindInfo& info, size_t progress, Undoer& undoer) {
  if ((info.version != 1 && info.version != 2) ||
      !undoer.begin(info.frame_register, info.frame_offset, progress < info.prolog_size))
    return false;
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
    if (has_run && !undoer.undo(operation, argument, size)) return false;
    i += slots;
  }
  return true;
}

template <class Undoer>
bool undo_function(uintptr_t base, const RUNTIME_FUNCTION* function, uintptr_t pc, ReadCheck& check,
                   Undoer& undoer) {
  constexpr int kLongestChain = 32;
  for (int links = 0; links < kLongestChain && check.allows(function, sizeof *function); ++links) {
    // An odd offset leads to another entry, not to unwind information.
    if (function->UnwindData % 2 != 0) {
      function = pointer_to<const RUNTIME_FUNCTION>(base + function->UnwindData - 1);
      continue;
    }
    const size_t progress = links == 0 ? pc - base - function->BeginAddress : SIZE_MAX;
    const auto* info = pointer_to<const UnwindInfo>(base + function->UnwindData);
    if (!check.allows(info, sizeof *info) ||
        !check.allows(info, sizeof *info + size_t{2} * info->code_count) ||
        !undo_codes(*info, progress, undoer))
      return false;
    if ((info->flags & UNW_FLAG_CHAININFO) == 0) return true;
    function = pointer_to<const RUNTIME_FUNCTION>(address_of(info + 1) + 2 * align_up(info->code_count, 2));
  }
  return false;
}

// Undoes prologs, with places in terms of the frame's own rsp or rbp.
class Interpreter {
 public:
  bool begin(unsigned frame_register, unsigned frame_offset, bool is_in_prolog) {
    frame_ = frame_register != 0 ? Place{Kind::kFromFp, -16 * int64_t{frame_offset}} : Place{};
    return frame_register == 0 || (frame_register == kRbp && !is_in_prolog && !saves_fp_);
  }

  bool undo(unsigned operation, unsigned argument, int64_t size) {
    switch (operation) {
      case kPush:
        note_saved(argument, top_);
        top_.offset += 8;
        return argument != kRsp;
      case kSave:
      case kSaveFar:
        note_saved(argument, {frame_.base, frame_.offset + size});
        return argument != kRsp;
      case kAllocateSmall:
      case kAllocateLarge:
        top_.offset += size;
        return true;
      case kSetFrameRegister:
        top_ = frame_;
        return frame_.base == Kind::kFromFp;
      default:
        return operation != kMachineFrame;
    }
  }

  [[nodiscard]] FrameRule rule() const {
    if (saves_fp_ && fp_.base != top_.base) return FrameRule(Kind::kUnusual);
    const int64_t cfa = top_.offset + 8;
    return FrameRule::make(top_.base, cfa, saves_fp_, fp_.offset - cfa);
  }

 private:
  struct Place {
    Kind base = Kind::kFromSp;
    int64_t offset = 0;
  };

  void note_saved(unsigned number, Place place) {
    if (number != kRbp) return;
    saves_fp_ = true;
    fp_ = place;
  }

  Place frame_;
  Place top_;
  Place fp_;
  bool saves_fp_ = false;
};

// RtlPcToFileHeader would know, but it can wait for the loader lock.
bool is_in_module(uintptr_t address) {
  MEMORY_BASIC_INFORMATION region;
  return VirtualQuery(pointer_to(address), &region, sizeof region) != 0 && region.Type == MEM_IMAGE;
}

// Where the readable pages that begin at `address` end. Zero if there are none.
uintptr_t end_of_readable(uintptr_t address) {
  MEMORY_BASIC_INFORMATION region;
  const bool is_readable = VirtualQuery(pointer_to(address), &region, sizeof region) != 0 &&
                           region.State == MEM_COMMIT &&
                           (region.Protect & (PAGE_NOACCESS | PAGE_EXECUTE | PAGE_GUARD)) == 0;
  return is_readable ? address_of(region.BaseAddress) + region.RegionSize : 0;
}

}  // namespace

bool ReadCheck::allows(const void* start, size_t size) {
  const uintptr_t at = address_of(start);
  if (at - start_ >= size_) {
    start_ = align_down(at, kPageSize);
    size_ = larger(end_of_readable(at), start_) - start_;
  }
  // No table is as long as a page.
  return size_ != 0 && (at + size <= start_ + size_ || end_of_readable(start_ + size_) != 0);
}

FrameRule read_frame_rule(uintptr_t pc) {
  const KeepLastError keep;
  DWORD64 base = 0;
  const RUNTIME_FUNCTION* function = is_in_module(pc) ? RtlLookupFunctionEntry(pc, &base, nullptr) : nullptr;
  ReadCheck check;
  Interpreter interpreter;
  return function != nullptr && undo_function(base, function, pc, check, interpreter)
             ? interpreter.rule()
             : FrameRule(Kind::kUnusual);
}

// A CONTEXT holds the registers in the order of their numbers.
Unwinder::Unwinder(const CONTEXT& context)
    : pc_(context.Rip), stack_start_(context.Rsp), stack_end_(end_of_readable(context.Rsp)) {
  std::memcpy(registers_, reinterpret_cast<const char*>(&context) + offsetof(CONTEXT, Rax),
              sizeof registers_);
}

uintptr_t Unwinder::step() {
  uintptr_t& sp = registers_[kRsp];
  const uintptr_t before = sp;
  DWORD64 base = 0;
  const RUNTIME_FUNCTION* function = RtlLookupFunctionEntry(pc_, &base, nullptr);
  has_returned_ = false;
  // A module's function that has no table is a leaf, which a fault has interrupted.
  if (function != nullptr ? !undo_function(base, function, pc_, tables_, *this) : !is_in_module(pc_))
    return 0;
  if (!has_returned_) {
    if (!load(sp, pc_)) return 0;
    sp += 8;
  }
  return sp > before ? pc_ : 0;
}

bool Unwinder::begin(unsigned frame_register, unsigned frame_offset, bool is_in_prolog) {
  frame_ = frame_register != 0 && !is_in_prolog ? registers_[frame_register] - size_t{16} * frame_offset
                                                : registers_[kRsp];
  return true;
}

bool Unwinder::undo(unsigned operation, unsigned argument, int64_t size) {
  uintptr_t& sp = registers_[kRsp];
  switch (operation) {
    case kPush:
      sp += 8;
      return load(sp - 8, registers_[argument]);
    case kSave:
    case kSaveFar:
      return load(frame_ + static_cast<uintptr_t>(size), registers_[argument]);
    case kAllocateSmall:
    case kAllocateLarge:
      sp += static_cast<uintptr_t>(size);
      return true;
    case kSetFrameRegister:
      sp = frame_;
      return true;
    case kMachineFrame:
      sp += argument != 0 ? 8 : 0;  // An error code.
      has_returned_ = true;
      return load(sp, pc_) && load(sp + 24, sp);
    default:
      return true;
  }
}

bool Unwinder::load(uintptr_t address, uintptr_t& word) const {
  if (address < stack_start_ || address >= stack_end_ || address % sizeof word != 0) return false;
  word = *pointer_to<const uintptr_t>(address);
  return true;
}

}  // namespace secheap::os

#endif
