// Code cannot be told from data, and decoding a whole module would slow every start. So each byte that looks
// like a branch is followed, and only the few that lead into a prologue are decoded.
#include "engine/branches.h"

#include <emmintrin.h>

#include <algorithm>
#include <bit>
#include <cstring>

// It must follow windows.h.
#include <detours.h>

namespace secheap::hook {
namespace {

constexpr ptrdiff_t kShortReach = 128;
constexpr ptrdiff_t kLongestInstruction = 15;
constexpr size_t kLongestTable = 4096;

using Code = std::span<BYTE>;

template <class T>
T read(const void* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

BYTE* after(BYTE* instruction) {
  auto* next = static_cast<BYTE*>(DetourCopyInstruction(nullptr, nullptr, instruction, nullptr, nullptr));
  return next > instruction ? next : instruction + 1;
}

// Empty unless the section holds code that can be read.
Code code_in(const Module& module, const IMAGE_SECTION_HEADER& section) {
  constexpr DWORD kWanted = IMAGE_SCN_MEM_EXECUTE | IMAGE_SCN_MEM_READ;
  if ((section.Characteristics & kWanted) != kWanted) return {};
  return {module.at<BYTE>(section.VirtualAddress), section.Misc.VirtualSize};
}

Code code_around(const Module& module, uintptr_t address) {
  const IMAGE_SECTION_HEADER* section = module.section_of(address);
  return section != nullptr ? code_in(module, *section) : Code{};
}

// The bytes around `at`, as far as they lie in `code`.
Code surroundings(Code code, const BYTE* at, ptrdiff_t before, ptrdiff_t behind) {
  const ptrdiff_t offset = at - code.data();
  return {code.data() + std::max<ptrdiff_t>(offset - before, 0),
          code.data() + std::min(offset + behind, std::ssize(code))};
}

// Decoding falls into step within a few instructions, wherever it starts. This counts how many of
// kLongestInstruction such starts find an instruction that begins at `opcode`, but for its prefixes.
ptrdiff_t votes_for(Code code, const BYTE* opcode) {
  constexpr ptrdiff_t kRunUp = 48;
  constexpr BYTE kPrefixes[] = {0x2E, 0x3E, 0x66, 0x67, 0xF2, 0xF3};
  const auto is_prefix = [&](BYTE byte) {
    return (kIs64Bit && (byte & 0xF0) == 0x40) || std::ranges::find(kPrefixes, byte) != std::end(kPrefixes);
  };
  ptrdiff_t votes = 0;
  for (ptrdiff_t start = 0; start < kLongestInstruction; ++start) {
    BYTE* at = surroundings(code, opcode, kRunUp + start, 0).data();
    for (BYTE* next = after(at); next <= opcode; next = after(at)) at = next;
    if (std::all_of<const BYTE*>(at, opcode, is_prefix)) ++votes;
  }
  return votes;
}

class Search {
 public:
  Search(const Module& module, std::span<Prologue> prologues) : module_(module), prologues_(prologues) {
    for (const Prologue& prologue : prologues) {
      watched_[bucket_of(address_of(prologue.code))] = true;
      watched_[bucket_of(address_of(prologue.code) + Prologue::kSize)] = true;
    }
  }

  void in_long_branches(Code code) {
    constexpr size_t kLongestForm = 7;
    size_t at = 0;
    for (; at + sizeof(__m128i) + kLongestForm <= code.size(); at += sizeof(__m128i)) {
      for (unsigned found = candidates(&code[at]); found != 0; found &= found - 1)
        follow(code, &code[at + std::countr_zero(found)]);
    }
    for (; at + kJumpSize <= code.size(); ++at) follow(code, &code[at]);
  }

  void in_short_branches(const Prologue& prologue) {
    const Code code = code_around(module_, address_of(prologue.code));
    if (code.empty()) return;
    const Code close = surroundings(code, prologue.code, kShortReach + 2, kShortReach + Prologue::kSize);
    for (size_t at = 0; at + 2 <= close.size(); ++at) {
      const BYTE opcode = close[at];
      if (opcode == 0xEB || (opcode & 0xF0) == 0x70 || (opcode & 0xFC) == 0xE0)  // jmp, jcc, loop and jecxz
        note(address_of(&close[at]) + 2 + read<int8_t>(&close[at + 1]), code, &close[at]);
    }
  }

  // Every whole address in a module has a relocation, so this covers the jump tables of 32-bit code.
  void in_pointers() {
    constexpr WORD kPointer = kIs64Bit ? IMAGE_REL_BASED_DIR64 : IMAGE_REL_BASED_HIGHLOW;
    std::span<const BYTE> rest = module_.directory_bytes(IMAGE_DIRECTORY_ENTRY_BASERELOC);
    while (rest.size() >= sizeof(IMAGE_BASE_RELOCATION)) {
      const auto block = read<IMAGE_BASE_RELOCATION>(rest.data());
      if (block.SizeOfBlock < sizeof block || block.SizeOfBlock > rest.size()) return;
      for (size_t at = sizeof block; at + sizeof(WORD) <= block.SizeOfBlock; at += sizeof(WORD)) {
        const auto entry = read<WORD>(&rest[at]);
        const DWORD place = block.VirtualAddress + (entry & 0xFFF);
        if (entry >> 12 == kPointer) note(read<uintptr_t>(module_.at<BYTE>(place)));
      }
      rest = rest.subspan(block.SizeOfBlock);
    }
  }

  void in_exports() {
    for (const DWORD offset : module_.export_table()) note(module_.base() + offset);
  }

 private:
  static constexpr size_t kBuckets = 1024;

  static size_t bucket_of(uintptr_t address) { return address / Prologue::kSize % kBuckets; }

  // A bit for each of 16 bytes at which follow() may find something.
  static unsigned candidates(const BYTE* code) {
    const auto is = [&](size_t offset, int mask, int value) {
      const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(code + offset));
      return static_cast<unsigned>(
          _mm_movemask_epi8(_mm_cmpeq_epi8(_mm_and_si128(bytes, _mm_set1_epi8(static_cast<char>(mask))),
                                           _mm_set1_epi8(static_cast<char>(value)))));
    };
    const unsigned branches = is(0, 0xFE, 0xE8) | (is(0, 0xFF, 0x0F) & is(1, 0xF0, 0x80));
    if (!kIs64Bit) return branches;
    return branches | (is(0, 0xFF, 0x8D) & is(1, 0xC7, 0x05)) | (is(1, 0xC7, 0x84) & is(2, 0xC0, 0x80));
  }

  void follow(Code code, const BYTE* at) {
    const auto left = static_cast<size_t>(code.data() + code.size() - at);
    const auto relative = [&](size_t size) { return address_of(at) + size + read<int32_t>(at + size - 4); };
    if ((at[0] & 0xFE) == 0xE8) {  // call and jmp
      note(relative(5), code, at);
    } else if (left >= 6 && at[0] == 0x0F && (at[1] & 0xF0) == 0x80) {  // jcc
      note(relative(6), code, at);
    } else if (kIs64Bit && left >= 6 && at[0] == 0x8D && (at[1] & 0xC7) == 0x05) {  // lea, from here
      note(relative(6), code, at);
      in_table(relative(6), relative(6), code, at);
      in_table(relative(6), module_.base(), code, at);
    } else if (kIs64Bit && left >= 7 && (at[0] == 0x8B || at[0] == 0x63) && (at[1] & 0xC7) == 0x84 &&
               (at[2] & 0xC0) == 0x80) {  // A load from the module's base + a constant + 4 * an index
      in_table(module_.base() + read<DWORD>(at + 3), module_.base(), code, at);
    }
  }

  // The jump tables of 64-bit code hold distances from `origin`. One ends where they leave the code.
  void in_table(uintptr_t table, uintptr_t origin, Code code, const BYTE* user) {
    const IMAGE_SECTION_HEADER* section = module_.section_of(table);
    if (section == nullptr || (section->Characteristics & IMAGE_SCN_MEM_READ) == 0) return;
    const uintptr_t end =
        smaller<uintptr_t>(module_.base() + section->VirtualAddress + section->Misc.VirtualSize,
                           table + kLongestTable * sizeof(int32_t));
    for (; table + sizeof(int32_t) <= end; table += sizeof(int32_t)) {
      const uintptr_t target = origin + read<int32_t>(pointer_to(table));
      if (target - address_of(code.data()) >= code.size()) return;
      if (watched_[bucket_of(target)] && !splits_an_instruction(target)) note(target, code, user);
    }
  }

  // Much data looks like a jump table, but a real one leads only to whole instructions.
  [[nodiscard]] bool splits_an_instruction(uintptr_t target) const {
    const Prologue* nearest = nullptr;
    for (const Prologue& prologue : prologues_) {
      if (target - address_of(prologue.code) >= Prologue::kSize) continue;
      if (nearest == nullptr || prologue.code > nearest->code) nearest = &prologue;
    }
    if (nearest == nullptr || nearest->code == nullptr) return false;
    BYTE* at = nearest->code;
    while (address_of(at) < target) at = after(at);
    return address_of(at) != target;
  }

  // `opcode`, if there is one, must turn out to be that of an instruction.
  void note(uintptr_t target, Code code = {}, const BYTE* opcode = nullptr) {
    if (!watched_[bucket_of(target)]) return;
    for (Prologue& prologue : prologues_) {
      const size_t offset = target - address_of(prologue.code);
      if (prologue.code == nullptr || offset == 0 || offset >= prologue.sealed) continue;
      if (opcode == nullptr || votes_for(code, opcode) != 0) prologue.sealed = offset;
    }
  }

  const Module& module_;
  std::span<Prologue> prologues_;
  bool watched_[kBuckets] = {};
};

}  // namespace

bool Prologue::has_room_for_jump() const {
  BYTE* end = code;
  while (end < code + kJumpSize) end = after(end);
  return end <= code + sealed;
}

void find_branches(const Module& module, std::span<Prologue> prologues) {
  Search search(module, prologues);
  for (const IMAGE_SECTION_HEADER& section : module.sections())
    search.in_long_branches(code_in(module, section));
  for (const Prologue& prologue : prologues) search.in_short_branches(prologue);
  search.in_pointers();
  search.in_exports();
}

BYTE* find_padding(const Module& module, BYTE* code) {
  constexpr BYTE kTraps[kJumpSize] = {0xCC, 0xCC, 0xCC, 0xCC, 0xCC};
  const Code section = code_around(module, address_of(code));
  if (section.empty()) return nullptr;
  const Code close = surroundings(section, code + 2, kShortReach, kShortReach);
  for (size_t at = 0; at + kJumpSize <= close.size(); ++at) {
    if (std::memcmp(&close[at], kTraps, kJumpSize) == 0 &&
        votes_for(section, &close[at]) == kLongestInstruction)
      return &close[at];
  }
  return nullptr;
}

}  // namespace secheap::hook
