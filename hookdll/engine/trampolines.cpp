#include "engine/trampolines.h"

#include <array>

#include "engine/hook.h"
#include "os/pages.h"

namespace secheap::hook {
namespace {

void* map_above(const Module& module) {
  const auto map = [](uintptr_t at) {
    return VirtualAlloc(pointer_to(at), os::kPageSize, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READ);
  };
  if (!kIs64Bit) return map(0);  // Distances wrap around.
  constexpr uintptr_t kReach = arch::kJumpReach - 48 * kMiB;
  MEMORY_BASIC_INFORMATION region;
  for (uintptr_t at = module.base();
       at - module.base() < kReach && VirtualQuery(pointer_to(at), &region, sizeof region) != 0;) {
    const bool is_free = region.State == MEM_FREE;
    if (void* page = is_free ? map(at) : nullptr) return page;
    at = align_up(at + (is_free ? 1 : region.RegionSize), os::kGranule);
  }
  return nullptr;
}

}  // namespace

struct alignas(16) Trampolines::Trampoline {
  BYTE entry[16];  // Jumps to `replacement`.
  BYTE moved[32];  // The function's first instruction, and a jump to its second.
  void* replacement;
  void* exported;  // The function, if imports of it are to be redirected.

  // The contents for a trampoline at `slot`.
  static Trampoline to(void* replacement, const Trampoline* slot) {
    Trampoline made{{}, {}, replacement, nullptr};
    arch::Assembler(made.entry, slot->entry).jump_through(&slot->replacement);
    return made;
  }
};

Trampolines::Trampoline* Trampolines::next(const Module& module) {
  if (page_ == nullptr) page_ = static_cast<Trampoline*>(map_above(module));
  return page_ != nullptr && count_ < os::kPageSize / sizeof(Trampoline) ? &page_[count_] : nullptr;
}

bool Trampolines::hook_by_short_jump(const Module& module, const Hook& hook, const Prologue& prologue) {
  // The jump must replace one instruction at one stroke, so that no thread can be halfway through it.
  BYTE* code = prologue.code;
  static_assert(arch::kShortJumpSize == sizeof(WORD));
  if (prologue.patchable < sizeof(WORD) || address_of(code + 1) % kCacheLine == 0) return false;
  const arch::Code section = code_around(module, address_of(code));
  BYTE* padding = section.empty() ? nullptr : arch::find_padding(section, code);
  Trampoline* slot = padding != nullptr ? next(module) : nullptr;
  const size_t size = arch::instruction_size(code);
  if (slot == nullptr || size < sizeof(WORD) || size + arch::kJumpSize > sizeof slot->moved ||
      !arch::is_movable(code))
    return false;

  Trampoline made = Trampoline::to(hook.replacement, slot);
  arch::Assembler moved(made.moved, slot->moved);
  moved.copy(code, size);
  moved.jump(code + size);
  if (!overwrite(slot, made)) return false;
  ++count_;
  *hook.original = slot->moved;
  std::array<BYTE, arch::kJumpSize> jump{};
  arch::Assembler(jump.data(), padding).jump(slot->entry);
  BYTE short_jump[sizeof(WORD)];
  arch::Assembler(short_jump, code).short_jump(padding);
  return overwrite(reinterpret_cast<decltype(jump)*>(padding), jump) &&
         overwrite(reinterpret_cast<WORD*>(code), load_as<WORD>(short_jump));
}

bool Trampolines::hook_by_export(const Module& module, const Hook& hook) {
  void* function = module.find_export(hook.name);
  // The export may share its address with one that has been hooked here.
  if (address_of(function) - address_of(page_) < count_ * sizeof(Trampoline)) return true;
  Trampoline* slot = next(module);
  if (slot == nullptr) return false;
  Trampoline made = Trampoline::to(hook.replacement, slot);
  made.exported = *hook.original = function;
  if (!overwrite(slot, made)) return false;
  ++count_;
  redirects_ = true;
  bool complete = true;
  for (DWORD& offset : module.export_table()) {
    if (module.at<void>(offset) == function)
      complete &= overwrite(&offset, static_cast<DWORD>(address_of(slot->entry) - module.base()));
  }
  return complete;
}

void* Trampolines::redirect(void* function) const {
  for (Trampoline& made : std::span(page_, count_)) {
    if (made.exported == function) return made.entry;
  }
  return function;
}

void Trampolines::release() {
  if (page_ != nullptr) VirtualFree(page_, 0, MEM_RELEASE);
  *this = {};
}

}  // namespace secheap::hook
