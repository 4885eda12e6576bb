#include "engine/annex.h"

#include <cstring>

#include "engine/overwrite.h"
#include "os/pages.h"

// It must follow windows.h.
#include <detours.h>

namespace secheap::hook {
namespace {

struct Jump {
  BYTE opcode;
  BYTE distance[4];
};

Jump jump(const void* from, const void* to) {
  const auto distance = static_cast<uint32_t>(address_of(to) - address_of(from) - sizeof(Jump));
  Jump made{0xE9, {}};
  std::memcpy(made.distance, &distance, sizeof distance);
  return made;
}

void* map_above(const Module& module) {
  const auto map = [](uintptr_t at) {
    return VirtualAlloc(pointer_to(at), os::kPageSize, MEM_RESERVE | MEM_COMMIT, PAGE_EXECUTE_READ);
  };
  if (!kIs64Bit) return map(0);  // Distances wrap around.
  constexpr uintptr_t kReach = 2000 * kMiB;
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

struct alignas(16) Annex::Gate {
  BYTE entry[16];  // Jumps to `replacement`.
  BYTE moved[32];  // The function's first instruction, and a jump to its second.
  void* replacement;
  void* exported;  // The function, if imports of it are to be redirected.

  // The contents for a gate at `place`.
  static Gate to(void* replacement, const Gate* place) {
    Gate gate{{0xFF, 0x25}, {}, replacement, nullptr};
    constexpr size_t kSize = 6;
    const auto operand = static_cast<uint32_t>(address_of(&place->replacement) -
                                               (kIs64Bit ? address_of(place->entry) + kSize : 0));
    std::memcpy(gate.entry + 2, &operand, sizeof operand);
    return gate;
  }
};

Annex::Gate* Annex::next_gate(const Module& module) {
  if (gates_ == nullptr) gates_ = static_cast<Gate*>(map_above(module));
  return gates_ != nullptr && count_ < os::kPageSize / sizeof(Gate) ? &gates_[count_] : nullptr;
}

bool Annex::hook_by_short_jump(const Module& module, const Hook& hook, const Prologue& prologue) {
  // The jump must replace one instruction at one stroke, so that no thread can be halfway through it.
  BYTE* code = prologue.code;
  if (prologue.sealed < sizeof(WORD) || address_of(code + 1) % kCacheLine == 0) return false;
  BYTE* padding = find_padding(module, code);
  Gate* place = padding != nullptr ? next_gate(module) : nullptr;
  if (place == nullptr) return false;

  // An instruction that is changed by being moved, or that branches, is left where it is.
  Gate gate = Gate::to(hook.replacement, place);
  void* target = nullptr;
  auto* second = static_cast<BYTE*>(DetourCopyInstruction(gate.moved, nullptr, code, &target, nullptr));
  if (second < code + sizeof(WORD) || target != nullptr) return false;
  const auto size = static_cast<size_t>(second - code);
  if (std::memcmp(gate.moved, code, size) != 0) return false;
  const Jump back = jump(place->moved + size, second);
  std::memcpy(gate.moved + size, &back, sizeof back);

  if (!overwrite(place, gate)) return false;
  ++count_;
  *hook.original = place->moved;
  const auto distance = static_cast<BYTE>(padding - (code + sizeof(WORD)));
  return overwrite(reinterpret_cast<Jump*>(padding), jump(padding, place->entry)) &&
         overwrite(reinterpret_cast<WORD*>(code), static_cast<WORD>(0xEB | distance << 8));
}

bool Annex::hook_by_export(const Module& module, const Hook& hook) {
  void* function = module.find_export(hook.name);
  // It shares its address with a function that has been hooked here.
  if (address_of(function) - address_of(gates_) < count_ * sizeof(Gate)) return true;
  Gate* place = next_gate(module);
  if (place == nullptr) return false;
  Gate gate = Gate::to(hook.replacement, place);
  gate.exported = *hook.original = function;
  if (!overwrite(place, gate)) return false;
  ++count_;
  redirects_ = true;
  bool complete = true;
  for (DWORD& offset : module.export_table()) {
    if (module.at<void>(offset) == function)
      complete &= overwrite(&offset, static_cast<DWORD>(address_of(place->entry) - module.base()));
  }
  return complete;
}

void* Annex::redirect(void* function) const {
  for (Gate& gate : std::span(gates_, count_)) {
    if (gate.exported == function) return gate.entry;
  }
  return function;
}

void Annex::release() {
  if (gates_ != nullptr) VirtualFree(gates_, 0, MEM_RELEASE);
  *this = {};
}

}  // namespace secheap::hook
