#include "os/linux/eh_frame.h"

#include <dlfcn.h>

namespace secheap::os {
namespace {

// DW_CFA_*. The last three hold an operand in their low six bits.
enum Operation : uint8_t {
  kNop = 0x00,
  kAdvanceLoc1 = 0x02,
  kAdvanceLoc2 = 0x03,
  kAdvanceLoc4 = 0x04,
  kOffsetExtended = 0x05,
  kRestoreExtended = 0x06,
  kUndefined = 0x07,
  kSameValue = 0x08,
  kRegister = 0x09,
  kRememberState = 0x0a,
  kRestoreState = 0x0b,
  kDefCfa = 0x0c,
  kDefCfaRegister = 0x0d,
  kDefCfaOffset = 0x0e,
  kDefCfaExpression = 0x0f,
  kExpression = 0x10,
  kOffsetExtendedSf = 0x11,
  kDefCfaSf = 0x12,
  kDefCfaOffsetSf = 0x13,
  kValExpression = 0x16,
  kGnuArgsSize = 0x2e,
  kAdvanceLoc = 0x40,
  kOffset = 0x80,
  kRestore = 0xc0,
};

// Reads one CIE or FDE. Past its end, it gives zeros and has failed.
class Reader {
 public:
  Reader(uintptr_t record, CheckedMemory& memory) : at_(record), end_(record + 4) {
    constexpr size_t kLongestRecord = kMiB;
    if (!memory.has(record, 4)) fail();
    const uint64_t length = fixed(4);
    if (length <= kLongestRecord && memory.has(end_, length)) end_ += length;
  }

  // Passes over a block that begins with its length, and returns a reader of that block.
  Reader block() {
    const uint64_t size = uleb();
    Reader part = *this;
    skip(size);
    failed() ? part.fail() : static_cast<void>(part.end_ = at_);
    return part;
  }

  [[nodiscard]] uintptr_t position() const { return at_; }
  [[nodiscard]] bool has_more() const { return at_ < end_; }
  [[nodiscard]] bool failed() const { return at_ > end_; }
  void fail() { at_ = end_ + 1; }

  void skip(uint64_t size) {
    at_ = has_more() && size <= end_ - at_ ? at_ + size : size == 0 ? at_ : end_ + 1;
  }

  uint8_t byte() {
    skip(1);
    return failed() ? 0 : *pointer_to<uint8_t>(at_ - 1);
  }

  uint64_t fixed(unsigned size) {
    uint64_t value = 0;
    for (unsigned i = 0; i < size; ++i) value |= uint64_t{byte()} << (8 * i);
    return value;
  }

  uint64_t uleb() { return leb(false); }
  int64_t sleb() { return static_cast<int64_t>(leb(true)); }

  // `encoding` is a DW_EH_PE_*, of which only the size is heeded.
  uint64_t encoded(uint8_t encoding) {
    constexpr uint8_t kAligned = 0x50;
    constexpr uint8_t kSizes[] = {8, 0, 2, 4, 8, 0, 0, 0};
    const uint8_t size = kSizes[encoding % 8];
    if (size == 0 || encoding == kAligned) fail();
    return fixed(size);
  }

 private:
  uint64_t leb(bool is_signed) {
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 56; shift += 7) {
      const uint8_t next = byte();
      value |= uint64_t{next & 0x7fU} << shift;
      if (next < 0x80) return is_signed && next >= 0x40 ? value - (uint64_t{0x80} << shift) : value;
    }
    fail();
    return 0;
  }

  uintptr_t at_;
  uintptr_t end_;
};

struct Cie {
  uint64_t code_factor = 0;
  int64_t data_factor = 0;
  uint8_t pointer_encoding = 0;
  bool has_augmentation = false;
  bool is_signal_frame = false;
};

// Leaves the reader at the instructions.
Cie read_cie(Reader& reader) {
  Cie cie;
  reader.skip(4);
  const uint8_t version = reader.byte();
  Reader letters = reader;
  while (reader.byte() != 0) continue;
  cie.code_factor = reader.uleb();
  cie.data_factor = reader.sleb();
  if ((version != 1 && version != 3) || reader.byte() != arch::kReturnAddress) reader.fail();

  const uint8_t first = letters.byte();
  if (first == 0) return cie;
  if (first != 'z') reader.fail();
  cie.has_augmentation = true;
  Reader data = reader.block();
  for (uint8_t letter = letters.byte(); letter != 0; letter = letters.byte()) {
    const uint8_t encoding = letter == 'S' ? 0 : data.byte();
    if (letter == 'S') {
      cie.is_signal_frame = true;
    } else if (letter == 'R') {
      cie.pointer_encoding = encoding;
    } else if (letter == 'P') {
      data.encoded(encoding);
    } else if (letter != 'L') {
      data.fail();
    }
  }
  if (data.failed()) reader.fail();
  return cie;
}

// Compilers, glibc's signal frames and OpenSSL's assembly use one form: a register and an offset, then
// perhaps a load, and then perhaps a constant.
RegisterRule read_expression(Reader expression) {
  constexpr uint8_t kDeref = 0x06;
  constexpr uint8_t kPlusConstant = 0x23;
  constexpr uint8_t kFirstRegister = 0x70;
  const auto base = static_cast<uint8_t>(expression.byte() - kFirstRegister);
  RegisterRule rule = RegisterRule::from(base, expression.sleb());
  rule.is_saved = expression.has_more();
  if (base >= arch::kRegisterCount || (rule.is_saved && expression.byte() != kDeref)) expression.fail();
  if (expression.has_more() && expression.byte() != kPlusConstant) expression.fail();
  if (expression.has_more()) rule.addend = expression.byte();
  return expression.has_more() || expression.failed() ? RegisterRule{RegisterRule::kUndefined} : rule;
}

// Runs a function's call frame instructions, up to `pc`.
class Interpreter {
 public:
  Interpreter(const Cie& cie, uintptr_t function, uintptr_t pc, UnwindRow& row)
      : cie_(cie), location_(function), pc_(pc), row_(row) {}

  void run(Reader& reader) {
    while (reader.has_more() && location_ < pc_) {
      if (!step(reader)) reader.fail();
    }
  }

 private:
  void set(uint64_t column, RegisterRule rule) {
    if (column < arch::kRegisterCount) row_.registers[column] = rule;
  }

  [[nodiscard]] int64_t scaled(uint64_t factored) const {
    return static_cast<int64_t>(factored * static_cast<uint64_t>(cie_.data_factor));
  }

  bool step(Reader& reader) {
    const uint8_t code = reader.byte();
    const uint8_t operand = code & 0x3f;
    switch (code < kAdvanceLoc ? code : code - operand) {
      case kNop:
        break;
      case kGnuArgsSize:
        reader.uleb();
        break;

      case kAdvanceLoc:
        location_ += operand * cie_.code_factor;
        break;
      case kAdvanceLoc1:
        location_ += reader.fixed(1) * cie_.code_factor;
        break;
      case kAdvanceLoc2:
        location_ += reader.fixed(2) * cie_.code_factor;
        break;
      case kAdvanceLoc4:
        location_ += reader.fixed(4) * cie_.code_factor;
        break;

      case kOffset:
        set(operand, RegisterRule::from(RegisterRule::kCfa, scaled(reader.uleb())).saved());
        break;
      case kOffsetExtended:
      case kOffsetExtendedSf: {
        const uint64_t column = reader.uleb();
        const int64_t offset = scaled(code == kOffsetExtended ? reader.uleb() : reader.sleb());
        set(column, RegisterRule::from(RegisterRule::kCfa, offset).saved());
        break;
      }
      // To restore, libgcc does not go back to the CIE's rule either.
      case kRestore:
        set(operand, {});
        break;
      case kRestoreExtended:
      case kSameValue:
        set(reader.uleb(), {});
        break;
      case kUndefined:
        set(reader.uleb(), {RegisterRule::kUndefined});
        break;
      case kRegister: {
        const uint64_t column = reader.uleb();
        set(column, RegisterRule::from(reader.uleb()));
        break;
      }
      case kExpression:
      case kValExpression: {
        const uint64_t column = reader.uleb();
        const RegisterRule value = read_expression(reader.block());
        set(column, code == kExpression ? value.saved() : value);
        break;
      }

      case kDefCfa:
        row_.cfa = RegisterRule::from(reader.uleb());
        [[fallthrough]];
      case kDefCfaOffset:
        row_.cfa = RegisterRule::from(row_.cfa.base, static_cast<int64_t>(reader.uleb()));
        break;
      case kDefCfaSf:
        row_.cfa = RegisterRule::from(reader.uleb());
        [[fallthrough]];
      case kDefCfaOffsetSf:
        row_.cfa = RegisterRule::from(row_.cfa.base, scaled(reader.sleb()));
        break;
      case kDefCfaRegister:
        row_.cfa = RegisterRule::from(reader.uleb(), row_.cfa.offset);
        break;
      case kDefCfaExpression:
        row_.cfa = read_expression(reader.block());
        break;

      case kRememberState:
        if (depth_ == kMostRemembered) return false;
        remembered_[depth_++] = row_;
        break;
      case kRestoreState:
        if (depth_ == 0) return false;
        row_ = remembered_[--depth_];
        break;

      default:
        return false;
    }
    return true;
  }

  static constexpr size_t kMostRemembered = 3;

  const Cie& cie_;
  uintptr_t location_;
  uintptr_t pc_;
  UnwindRow& row_;
  UnwindRow remembered_[kMostRemembered];
  size_t depth_ = 0;
};

struct Function {
  uintptr_t start;
  uintptr_t fde;  // Zero if there is none.
};

// The last function that starts before `pc`, from the sorted table in its module's .eh_frame_hdr.
Function find_function(uintptr_t pc, CheckedMemory& memory) {
  // Version 1, and the encodings that every linker uses: 32 bits, and entries that are relative to the
  // header.
  constexpr uint32_t kUsualHeader = 0x3b031b01;
  constexpr size_t kHeaderSize = 12;
  dl_find_object module;
  if (_dl_find_object(pointer_to(pc - 1), &module) != 0) return {};
  const uintptr_t header = address_of(module.dlfo_eh_frame);
  if (!memory.has(header, kHeaderSize) ||
      static_cast<uint32_t>(load_word(pointer_to(header))) != kUsualHeader)
    return {};
  Function found{};
  for (size_t low = 0, high = load_word(pointer_to(header + 4)) >> 32; low < high;) {
    const size_t middle = (low + high) / 2;
    const uintptr_t place = header + kHeaderSize + 8 * middle;
    if (!memory.has_word(place)) return {};
    const uint64_t entry = load_word(pointer_to(place));
    const Function function{header + static_cast<int32_t>(entry), header + static_cast<int32_t>(entry >> 32)};
    if (function.start < pc) {
      found = function;
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return found;
}

}  // namespace

bool read_unwind_row(uintptr_t pc, UnwindRow& row) {
  CheckedMemory memory;
  const Function function = find_function(pc, memory);
  if (function.fde == 0) return false;

  Reader fde(function.fde, memory);
  const uintptr_t link = fde.position();
  Reader common(link - static_cast<int32_t>(fde.fixed(4)), memory);
  const Cie cie = read_cie(common);
  fde.encoded(cie.pointer_encoding);  // The function's start.
  if (pc - function.start > fde.encoded(cie.pointer_encoding)) return false;
  if (cie.has_augmentation) fde.block();

  row = {.is_signal_frame = cie.is_signal_frame};
  Interpreter interpreter(cie, function.start, pc, row);
  interpreter.run(common);
  interpreter.run(fde);
  return !common.failed() && !fde.failed();
}

FrameRule read_frame_rule(uintptr_t pc) {
  UnwindRow row;
  const bool has_caller =
      read_unwind_row(pc, row) && row.registers[arch::kReturnAddress].base != RegisterRule::kUndefined;
  return has_caller ? FrameRule::of(row) : FrameRule(FrameRule::Kind::kOutermost);
}

}  // namespace secheap::os
