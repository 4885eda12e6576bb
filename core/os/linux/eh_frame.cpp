// Runs a function's DWARF call frame instructions, for the CFA, rbp and the return address alone.
#include "os/linux/eh_frame.h"

namespace secheap::os {

struct FdeBases {
  uintptr_t text;
  uintptr_t data;
  uintptr_t function;
};

// libgcc exports this, but has no public header for it.
extern "C" const void* _Unwind_Find_FDE(void* pc, FdeBases* bases);

namespace {

using Kind = FrameRule::Kind;

constexpr uint64_t kRbp = 6;
constexpr uint64_t kRsp = 7;
constexpr uint64_t kReturnAddress = 16;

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
  explicit Reader(uintptr_t record) : at_(record), end_(record + 4) {
    const uint64_t length = fixed(4);
    if (length != UINT32_MAX) end_ += length;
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

  // `encoding` is a DW_EH_PE_*.
  void skip_pointer(uint8_t encoding) {
    constexpr uint8_t kAligned = 0x50;
    constexpr uint8_t kSizes[] = {8, 0, 2, 4, 8, 0, 0, 0};
    const uint8_t size = kSizes[encoding % 8];
    if (size == 0 || encoding == kAligned) fail();
    skip(size);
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
};

// Leaves the reader at the instructions. It fails for a signal frame, whose letter is S.
Cie read_cie(Reader& reader) {
  Cie cie;
  reader.skip(4);
  const uint8_t version = reader.byte();
  Reader letters = reader;
  while (reader.byte() != 0) continue;
  cie.code_factor = reader.uleb();
  cie.data_factor = reader.sleb();
  if ((version != 1 && version != 3) || reader.byte() != kReturnAddress) reader.fail();

  const uint8_t first = letters.byte();
  if (first == 0) return cie;
  if (first != 'z') reader.fail();
  cie.has_augmentation = true;
  const uint64_t size = reader.uleb();
  Reader data = reader;
  reader.skip(size);
  for (uint8_t letter = letters.byte(); letter != 0; letter = letters.byte()) {
    const uint8_t encoding = data.byte();
    if (letter == 'R') {
      cie.pointer_encoding = encoding;
    } else if (letter == 'P') {
      data.skip_pointer(encoding);
    } else if (letter != 'L') {
      data.fail();
    }
  }
  if (data.failed()) reader.fail();
  return cie;
}

class Interpreter {
 public:
  Interpreter(const Cie& cie, uintptr_t function, uintptr_t pc) : cie_(cie), location_(function), pc_(pc) {}

  void run(Reader& reader) {
    while (reader.has_more() && location_ < pc_) {
      if (!step(reader)) reader.fail();
    }
  }

  [[nodiscard]] FrameRule rule() const {
    if (row_.return_address.how == How::kLost) return FrameRule(Kind::kOutermost);
    const bool is_plain = row_.return_address.how == How::kSaved && row_.return_address.offset == -8 &&
                          row_.rsp.how == How::kSame && row_.rbp.how != How::kOther &&
                          !row_.cfa_is_expression && (row_.cfa_base == kRsp || row_.cfa_base == kRbp);
    if (!is_plain) return FrameRule(Kind::kUnusual);
    return FrameRule::make(row_.cfa_base == kRsp ? Kind::kFromSp : Kind::kFromFp, row_.cfa_offset,
                           row_.rbp.how == How::kSaved, row_.rbp.offset);
  }

 private:
  enum class How : uint8_t { kSame, kLost, kSaved, kOther };

  struct Place {
    How how = How::kSame;
    int32_t offset = 0;
  };

  struct Row {
    int64_t cfa_offset = 0;
    uint64_t cfa_base = 0;
    bool cfa_is_expression = false;
    Place rbp;
    Place rsp;
    Place return_address;
  };

  void set(uint64_t column, How how, int64_t offset = 0) {
    const Place place{offset == static_cast<int32_t>(offset) ? how : How::kOther,
                      static_cast<int32_t>(offset)};
    if (column == kRbp) row_.rbp = place;
    if (column == kRsp) row_.rsp = place;
    if (column == kReturnAddress) row_.return_address = place;
  }

  void set_cfa_base(uint64_t column) {
    row_.cfa_base = column;
    row_.cfa_is_expression = false;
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
        set(operand, How::kSaved, scaled(reader.uleb()));
        break;
      case kOffsetExtended:
      case kOffsetExtendedSf: {
        const uint64_t column = reader.uleb();
        set(column, How::kSaved, scaled(code == kOffsetExtended ? reader.uleb() : reader.sleb()));
        break;
      }
      // To restore, libgcc does not go back to the CIE's rule.
      case kRestore:
        set(operand, How::kSame);
        break;
      case kRestoreExtended:
      case kSameValue:
        set(reader.uleb(), How::kSame);
        break;
      case kUndefined:
        set(reader.uleb(), How::kLost);
        break;
      case kRegister:
        set(reader.uleb(), How::kOther);
        reader.uleb();
        break;
      case kExpression:
      case kValExpression:
        set(reader.uleb(), How::kOther);
        reader.skip(reader.uleb());
        break;

      case kDefCfa:
        set_cfa_base(reader.uleb());
        [[fallthrough]];
      case kDefCfaOffset:
        row_.cfa_offset = static_cast<int64_t>(reader.uleb());
        break;
      case kDefCfaSf:
        set_cfa_base(reader.uleb());
        [[fallthrough]];
      case kDefCfaOffsetSf:
        row_.cfa_offset = scaled(reader.sleb());
        break;
      case kDefCfaRegister:
        set_cfa_base(reader.uleb());
        break;
      case kDefCfaExpression:
        row_.cfa_is_expression = true;
        reader.skip(reader.uleb());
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
  Row row_;
  Row remembered_[kMostRemembered];
  size_t depth_ = 0;
};

}  // namespace

FrameRule read_frame_rule(uintptr_t pc) {
  FdeBases bases{};
  const void* record = _Unwind_Find_FDE(pointer_to(pc - 1), &bases);
  if (record == nullptr) return {};

  Reader fde(address_of(record));
  const uintptr_t link = fde.position();
  const auto distance = static_cast<int32_t>(fde.fixed(4));
  if (fde.failed()) return FrameRule(Kind::kUnusual);
  Reader common(link - distance);
  const Cie cie = read_cie(common);
  fde.skip_pointer(cie.pointer_encoding);  // The function's start.
  fde.skip_pointer(cie.pointer_encoding);  // Its size.
  if (cie.has_augmentation) fde.skip(fde.uleb());

  Interpreter interpreter(cie, bases.function, pc);
  interpreter.run(common);
  interpreter.run(fde);
  return common.failed() || fde.failed() ? FrameRule(Kind::kUnusual) : interpreter.rule();
}

}  // namespace secheap::os
