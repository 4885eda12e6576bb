#include "os/windows/unwind_info.h"

#include "os/windows/ntdll.h"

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

// Zero for what is not known here, such as the frame of an interrupt.
size_t slots_of(unsigned operation, unsigned argument, unsigned version) {
  switch (operation) {
    case kPush:
    case kAllocateSmall:
    case kSetFrameRegister:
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

// Undoes prologs, with places in terms of the frame's own rsp or rbp.
class Interpreter {
 public:
  // `progress` is how far the code has come from its function's start.
  bool undo(const UnwindInfo& info, size_t progress) {
    if (info.version != 1 && info.version != 2) return false;
    if (info.frame_register != 0 && (info.frame_register != kRbp || progress < info.prolog_size || saves_fp_))
      return false;
    const Place frame = info.frame_register != 0 ? Place{Kind::kFromFp, -16 * info.frame_offset} : Place{};
    const auto* codes = reinterpret_cast<const uint16_t*>(&info + 1);
    for (size_t i = 0; i < info.code_count;) {
      const unsigned operation = codes[i] >> 8 & 0xf;
      const unsigned argument = codes[i] >> 12;
      const size_t slots = slots_of(operation, argument, info.version);
      if (slots == 0 || i + slots > info.code_count) return false;
      const int64_t size = slots == 1   ? 0
                           : slots == 2 ? int64_t{codes[i + 1]} * 8
                                        : int64_t{codes[i + 2]} << 16 | codes[i + 1];
      const bool has_run = progress >= info.prolog_size || (codes[i] & 0xffU) <= progress;
      if (has_run && !undo_code(operation, argument, size, frame)) return false;
      i += slots;
    }
    return true;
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

  bool undo_code(unsigned operation, unsigned argument, int64_t size, Place frame) {
    switch (operation) {
      case kPush:
        note_saved(argument, top_);
        top_.offset += 8;
        return argument != kRsp;
      case kSave:
      case kSaveFar:
        note_saved(argument, {frame.base, frame.offset + size});
        return argument != kRsp;
      case kAllocateSmall:
        top_.offset += int64_t{argument} * 8 + 8;
        return true;
      case kAllocateLarge:
        top_.offset += size;
        return true;
      case kSetFrameRegister:
        top_ = frame;
        return frame.base == Kind::kFromFp;
      default:
        return true;
    }
  }

  void note_saved(unsigned number, Place place) {
    if (number != kRbp) return;
    saves_fp_ = true;
    fp_ = place;
  }

  Place top_;
  Place fp_;
  bool saves_fp_ = false;
};

// RtlPcToFileHeader would know, but it can wait for the loader lock.
bool is_module(uintptr_t base) {
  MEMORY_BASIC_INFORMATION region;
  return VirtualQuery(pointer_to(base), &region, sizeof region) != 0 && region.Type == MEM_IMAGE &&
         address_of(region.AllocationBase) == base;
}

}  // namespace

FrameRule read_frame_rule(uintptr_t pc) {
  constexpr int kLongestChain = 32;
  const KeepLastError keep;
  DWORD64 base = 0;
  const RUNTIME_FUNCTION* function = RtlLookupFunctionEntry(pc, &base, nullptr);
  if (function == nullptr || !is_module(base)) return FrameRule(Kind::kUnusual);

  Interpreter interpreter;
  size_t progress = pc - base - function->BeginAddress;
  // An odd offset leads to another entry, not to unwind information.
  for (int links = 0; links < kLongestChain && function->UnwindData % 2 == 0; ++links) {
    const auto& info = *pointer_to<const UnwindInfo>(base + function->UnwindData);
    if (!interpreter.undo(info, progress)) break;
    if ((info.flags & UNW_FLAG_CHAININFO) == 0) return interpreter.rule();
    function = pointer_to<const RUNTIME_FUNCTION>(address_of(&info + 1) + 2 * align_up(info.code_count, 2));
    progress = SIZE_MAX;
  }
  return FrameRule(Kind::kUnusual);
}

}  // namespace secheap::os

#endif
