// Finds out whether a function's first bytes may be overwritten. Hand-written code often enters another
// function just past its start, and a compiler may put the head of a loop there.
//
// Code cannot be told from data, and decoding a whole module would slow every start. So each byte that looks
// like a branch is followed, and only the few that lead into a prologue are decoded.
#include "engine/hook.h"

namespace secheap::hook {
namespace {

using arch::Code;

constexpr size_t kLongestTable = 4096;  // In entries.

// Empty unless the section holds code that can be read.
Code code_in(const Module& module, const IMAGE_SECTION_HEADER& section) {
  constexpr DWORD kWanted = IMAGE_SCN_MEM_EXECUTE | IMAGE_SCN_MEM_READ;
  if ((section.Characteristics & kWanted) != kWanted) return {};
  return {module.at<BYTE>(section.VirtualAddress), section.Misc.VirtualSize};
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
    code_ = code;
    arch::find_long_references(code, module_.base(), *this);
  }

  void in_short_branches(const Prologue& prologue) {
    code_ = code_around(module_, address_of(prologue.code));
    if (code_.empty()) return;
    arch::find_short_references(
        arch::surroundings(code_, prologue.code, arch::kShortReach + arch::kShortJumpSize,
                           arch::kShortReach + Prologue::kSize),
        *this);
  }

  // Every whole address in a module has a relocation, so this covers the jump tables of 32-bit code.
  void in_pointers() {
    constexpr WORD kPointer = kIs64Bit ? IMAGE_REL_BASED_DIR64 : IMAGE_REL_BASED_HIGHLOW;
    std::span<const BYTE> rest = module_.directory_bytes(IMAGE_DIRECTORY_ENTRY_BASERELOC);
    while (rest.size() >= sizeof(IMAGE_BASE_RELOCATION)) {
      const auto block = load_as<IMAGE_BASE_RELOCATION>(rest.data());
      if (block.SizeOfBlock < sizeof block || block.SizeOfBlock > rest.size()) return;
      for (size_t at = sizeof block; at + sizeof(WORD) <= block.SizeOfBlock; at += sizeof(WORD)) {
        const auto entry = load_as<WORD>(&rest[at]);
        const DWORD offset = block.VirtualAddress + (entry & 0xFFF);
        if (entry >> 12 == kPointer) note(load_as<uintptr_t>(module_.at<BYTE>(offset)));
      }
      rest = rest.subspan(block.SizeOfBlock);
    }
  }

  void in_exports() {
    for (const DWORD offset : module_.export_table()) note(module_.base() + offset);
  }

  // The jump tables of 64-bit code hold distances from `origin`. One ends where they leave the code.
  void in_table(uintptr_t table, uintptr_t origin, const BYTE* user) {
    const IMAGE_SECTION_HEADER* section = module_.section_of(table);
    if (section == nullptr || (section->Characteristics & IMAGE_SCN_MEM_READ) == 0) return;
    const uintptr_t end =
        smaller<uintptr_t>(module_.base() + section->VirtualAddress + section->Misc.VirtualSize,
                           table + kLongestTable * sizeof(int32_t));
    for (; table + sizeof(int32_t) <= end; table += sizeof(int32_t)) {
      const uintptr_t target = origin + load_as<int32_t>(pointer_to(table));
      if (target - address_of(code_.data()) >= code_.size()) return;
      if (watched_[bucket_of(target)] && !splits_an_instruction(target)) note(target, user);
    }
  }

  // `opcode`, if there is one, must turn out to be that of an instruction.
  void note(uintptr_t target, const BYTE* opcode = nullptr) {
    if (!watched_[bucket_of(target)]) return;
    for (Prologue& prologue : prologues_) {
      const size_t offset = target - address_of(prologue.code);
      if (prologue.code == nullptr || offset == 0 || offset >= prologue.patchable) continue;
      if (opcode == nullptr || arch::may_be_instruction(code_, opcode)) prologue.patchable = offset;
    }
  }

 private:
  static constexpr size_t kBuckets = 1024;

  static size_t bucket_of(uintptr_t address) { return address / Prologue::kSize % kBuckets; }

  // Much data looks like a jump table, but a real one leads only to whole instructions.
  [[nodiscard]] bool splits_an_instruction(uintptr_t target) const {
    const Prologue* nearest = nullptr;
    for (const Prologue& prologue : prologues_) {
      if (target - address_of(prologue.code) >= Prologue::kSize) continue;
      if (nearest == nullptr || prologue.code > nearest->code) nearest = &prologue;
    }
    if (nearest == nullptr || nearest->code == nullptr) return false;
    const BYTE* at = nearest->code;
    while (address_of(at) < target) at += arch::instruction_size(at);
    return address_of(at) != target;
  }

  const Module& module_;
  std::span<Prologue> prologues_;
  Code code_;  // The section that is being searched.
  bool watched_[kBuckets] = {};
};

}  // namespace

bool Prologue::has_room_for_jump() const {
  const BYTE* end = code;
  while (end < code + arch::kJumpSize) end += arch::instruction_size(end);
  return end <= code + patchable;
}

void find_branches(const Module& module, std::span<Prologue> prologues) {
  Search search(module, prologues);
  for (const IMAGE_SECTION_HEADER& section : module.sections())
    search.in_long_branches(code_in(module, section));
  for (const Prologue& prologue : prologues) search.in_short_branches(prologue);
  search.in_pointers();
  search.in_exports();
}

Code code_around(const Module& module, uintptr_t address) {
  const IMAGE_SECTION_HEADER* section = module.section_of(address);
  return section != nullptr ? code_in(module, *section) : Code{};
}

}  // namespace secheap::hook
